"""Checks the known parts of a checkpoint that is a folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cloudtrain.checkpoints import formats, naming, orbax
from cloudtrain.checkpoints.distributed import METADATA, Distributed
from cloudtrain.checkpoints.interface import Check, NotACheckpointError, UnverifiedError
from cloudtrain.checkpoints.verdicts import Verdict


class DistributedFolder(Check):
    """The shards with what a script put beside them, such as Lightning's `meta.pt`."""

    name = Distributed.name

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        verdict = verify_parts(files)
        if not verdict.verified:
            raise UnverifiedError(verdict.step)
        return verdict.step


def verify_parts(files: Sequence[Path]) -> Verdict:
    steps, verified = [], True
    for kind, path, own in _parts(files):
        try:
            steps.append(kind.verify(path, own))
        except UnverifiedError as error:
            steps.append(error.step)
            verified = False
        except NotACheckpointError:
            continue
    return Verdict(step=max(filter(None, steps), default=None), verified=verified)


def _parts(files: Sequence[Path]) -> Iterator[tuple[Check, Path, list[Path]]]:
    folders = defaultdict(set)
    for file in files:
        if file.name == METADATA or not naming.is_temporary(file.name):
            folders[file.parent].add(file.name)
    for folder, names in folders.items():
        if orbax.SUMMARY in names:
            yield orbax.Orbax(), folder, [file for file in files if file.is_relative_to(folder)]
        for kind, name, own in sorted(formats.claim(folder, names), key=lambda part: part[1]):
            yield kind, folder / name, [folder / file for file in own]
