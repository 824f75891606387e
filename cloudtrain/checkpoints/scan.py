"""Walks the outputs folder, and puts each checkpoint through its format's check."""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints import naming, verdicts
from cloudtrain.checkpoints.bundle import Bundle
from cloudtrain.checkpoints.checkpoint import Checkpoint
from cloudtrain.checkpoints.interface import BrokenError, Format, NotACheckpointError
from cloudtrain.checkpoints.keras_h5 import KerasH5
from cloudtrain.checkpoints.keras_shards import KerasShards
from cloudtrain.checkpoints.keras_zip import KerasZip
from cloudtrain.checkpoints.order import arrange
from cloudtrain.checkpoints.verdicts import Verdict
from cloudtrain.errors import CloudtrainError

# Where two formats claim a file, the earlier one gets it.
FORMATS: tuple[Format, ...] = (Bundle(), KerasZip(), KerasShards(), KerasH5())

SECOND = 10**9


class Stamp(NamedTuple):
    size: int
    mtime: int
    ctime: int
    inode: int

    def is_settled(self, now: int) -> bool:
        """Whether another write would show. Within one tick of the disk's clock it would not."""
        tick = 2 * SECOND if self.ctime % SECOND == 0 else SECOND // 50
        return all(abs(now - moment) > tick for moment in (self.mtime, self.ctime))


def survey(
    outputs: Path, *, skip: Collection[str] = (), cache: Path | None = None
) -> list[Checkpoint]:
    """Every checkpoint under `outputs`, newest first.

    `skip` names top-level folders to leave out. `cache` is a file that keeps the verdicts.
    """
    known = verdicts.load(cache) if cache else {}
    kept = {}
    found = []
    for kind, path, files in _candidates(outputs, skip):
        now, before = time.time_ns(), _stamps(outputs, files)
        key = repr((kind.name, path, [(file, *stamp) for file, stamp in before.items()]))
        lasting = all(stamp.is_settled(now) for stamp in before.values())
        try:
            verdict = known.get(key) or _check(kind, outputs / path, [outputs / f for f in before])
        except OSError as error:
            verdict, lasting = Verdict(problem=f"it can't be read: {error.strerror}"), False
        after = _stamps(outputs, files)
        if after != before or len(after) < len(files):
            verdict = Verdict(problem="it changed while it was being checked")
        elif lasting:
            kept[key] = verdict
        if after and verdict.is_checkpoint:
            step, problem, _ = verdict
            found.append(Checkpoint(path, kind.name, tuple(after), step, problem, resumable=True))
    if cache and kept != known:
        verdicts.save(cache, kept)
    return arrange(found)


def point_to(outputs: Path, checkpoint: Checkpoint) -> None:
    """Make a trainer that looks for the newest checkpoint by itself find this one."""
    kind = next(kind for kind in FORMATS if kind.name == checkpoint.format)
    try:
        kind.point_to(outputs / checkpoint.path)
    except OSError as error:
        raise CloudtrainError(
            f"Could not mark {checkpoint.path} as the checkpoint to resume from: {error}. "
            f"Check that {outputs} is writable and its disk has room."
        ) from error


def _check(kind: Format, path: Path, files: Sequence[Path]) -> Verdict:
    try:
        return Verdict(step=kind.verify(path, files))
    except BrokenError as error:
        return Verdict(problem=str(error))
    except NotACheckpointError:
        return Verdict(is_checkpoint=False)


def _stamps(outputs: Path, files: Sequence[str]) -> dict[str, Stamp]:
    stamps = {}
    for file in files:
        with suppress(OSError):
            stat = (outputs / file).stat()
            stamps[file] = Stamp(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    return stamps


def _candidates(outputs: Path, skip: Collection[str]) -> Iterator[tuple[Format, str, list[str]]]:
    for place, names in _folders(outputs, skip):
        for kind in FORMATS:
            for name, files in kind.find(outputs / place, names).items():
                names.difference_update(files)
                if not naming.is_temporary(place + name):
                    yield kind, place + name, sorted(place + file for file in files)


def _folders(outputs: Path, skip: Collection[str]) -> Iterator[tuple[str, set[str]]]:
    """Each folder, as the prefix of paths in it, with the names of its regular files."""
    roots = [Path(os.path.realpath(outputs))]
    waiting = [""]
    while waiting:
        place = waiting.pop()
        names = set()
        with suppress(OSError), os.scandir(outputs / place) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.is_file():
                        names.add(entry.name)
                    elif entry.is_dir() and place + entry.name not in skip:
                        if entry.is_symlink() and not _add_root(roots, entry.path):
                            continue
                        waiting.append(f"{place}{entry.name}/")
        yield place, names


def _add_root(roots: list[Path], link: str) -> bool:
    """Accept a link to another disk, but not one that would show a folder twice."""
    target = Path(os.path.realpath(link))
    if any(target.is_relative_to(root) or root.is_relative_to(target) for root in roots):
        return False
    roots.append(target)
    return True
