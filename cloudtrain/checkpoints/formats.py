"""The formats whose checkpoints are a file, or a few files side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cloudtrain.checkpoints import naming
from cloudtrain.checkpoints.bundle import Bundle
from cloudtrain.checkpoints.interface import Format, NotACheckpointError, UnverifiedError
from cloudtrain.checkpoints.keras_h5 import KerasH5
from cloudtrain.checkpoints.keras_shards import KerasShards
from cloudtrain.checkpoints.keras_zip import KerasZip
from cloudtrain.checkpoints.pytorch import PyTorch
from cloudtrain.checkpoints.safetensors import Safetensors
from cloudtrain.checkpoints.shards import Shards
from cloudtrain.checkpoints.verdicts import Verdict

# Where two formats claim a file, the earlier one gets it.
FORMATS: tuple[Format, ...] = (
    Bundle(),
    KerasZip(),
    KerasShards(),
    KerasH5(),
    Shards("safetensors-shards", ".safetensors"),
    Shards("pytorch-shards", ".bin"),
    Safetensors(),
    PyTorch(),
)


def claim(folder: Path, names: set[str]) -> Iterator[tuple[Format, str, Sequence[str]]]:
    """Each possible checkpoint among a folder's files, which it takes out of `names`."""
    for kind in FORMATS:
        for name, files in kind.find(folder, names).items():
            names.difference_update(files)
            yield kind, name, files


def verify_parts(files: Sequence[Path]) -> Verdict:
    """Check what is in a known format among the files of a checkpoint that is a folder."""
    folders = defaultdict(set)
    for file in files:
        if not naming.is_temporary(file.name):
            folders[file.parent].add(file.name)
    steps, verified = [], True
    for folder, names in folders.items():
        for kind, name, own in sorted(claim(folder, names), key=lambda part: part[1]):
            try:
                steps.append(kind.verify(folder / name, [folder / file for file in own]))
            except UnverifiedError as error:
                steps.append(error.step)
                verified = False
            except NotACheckpointError:
                continue
    return Verdict(step=max(filter(None, steps), default=None), verified=verified)
