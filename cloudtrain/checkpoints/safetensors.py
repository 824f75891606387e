"""safetensors: a JSON header that says where each tensor lies, then the tensors end to end."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints import json_file, steps
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError, Format

SUFFIX = ".safetensors"


class Header(NamedTuple):
    tensors: Collection[str]
    step: int | None


class Safetensors(Format):
    name = "safetensors"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        return {name: [name] for name in names if name.lower().endswith(SUFFIX)}

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        return read(path).step


def read(path: Path) -> Header:
    """There is no checksum, so the tensors stay unread."""
    with path.open("rb") as file:
        whole = Reader(file, path.name)
        if not whole.size:
            raise BrokenError(f"{path.name} is empty")
        tensors = json_file.parse(whole.part(whole.integer(8) or 1))
    metadata = tensors.pop("__metadata__", None)
    spans = []
    for tensor in tensors.values():
        match tensor:
            case {"dtype": str(), "shape": list(), "data_offsets": [int(start), int(end)]}:
                spans.append((start, end))
            case _:
                whole.expect(False)
    reached = 0
    for start, end in sorted(spans):
        whole.expect(reached == start <= end)
        reached = end
    whole.part(reached)
    whole.expect(not whole.left)
    return Header(tensors.keys(), steps.find(metadata))
