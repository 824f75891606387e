"""The formats whose checkpoints are a file, or a few files side by side."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from cloudtrain.checkpoints.bundle import Bundle
from cloudtrain.checkpoints.interface import Format
from cloudtrain.checkpoints.keras_h5 import KerasH5
from cloudtrain.checkpoints.keras_shards import KerasShards
from cloudtrain.checkpoints.keras_zip import KerasZip

# Where two formats claim a file, the earlier one gets it.
FORMATS: tuple[Format, ...] = (Bundle(), KerasZip(), KerasShards(), KerasH5())


def claim(folder: Path, names: set[str]) -> Iterator[tuple[Format, str, Sequence[str]]]:
    """Each possible checkpoint among a folder's files, which it takes out of `names`."""
    for kind in FORMATS:
        for name, files in kind.find(folder, names).items():
            names.difference_update(files)
            yield kind, name, files


def parts(files: Sequence[Path]) -> Iterator[tuple[Format, Path, list[Path]]]:
    """What is in a known format among the files of a checkpoint that is a folder."""
    folders = defaultdict(set)
    for file in files:
        folders[file.parent].add(file.name)
    for folder, names in folders.items():
        for kind, name, own in sorted(claim(folder, names), key=lambda part: part[1]):
            yield kind, folder / name, [folder / file for file in own]
