"""The formats whose checkpoints are a file, or a few files side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cloudtrain.checkpoints.bundle import Bundle
from cloudtrain.checkpoints.distributed import Distributed
from cloudtrain.checkpoints.interface import Format
from cloudtrain.checkpoints.keras_h5 import KerasH5
from cloudtrain.checkpoints.keras_shards import KerasShards
from cloudtrain.checkpoints.keras_zip import KerasZip
from cloudtrain.checkpoints.paddle import Paddle
from cloudtrain.checkpoints.pytorch import PyTorch
from cloudtrain.checkpoints.safetensors import Safetensors
from cloudtrain.checkpoints.shards import Shards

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
    Distributed(),
    Paddle(),
)


def claim(folder: Path, names: set[str]) -> Iterator[tuple[Format, str, Sequence[str]]]:
    """Each possible checkpoint among a folder's files, which it takes out of `names`."""
    for kind in FORMATS:
        for name, files in kind.find(folder, names).items():
            names.difference_update(files)
            yield kind, name, files
