"""TensorFlow 1 and 2 checkpoints: PREFIX.index, PREFIX.data-N-of-M and perhaps PREFIX.meta."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path

from cloudtrain.checkpoints import bundle_state, naming, protobuf
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.bundle_index import Tensor, is_index, read_index
from cloudtrain.checkpoints.crc import crc32c, masked
from cloudtrain.checkpoints.interface import Format, NotACheckpointError, require

PART = re.compile(r"(.+)\.(?:index|data-\d{5,}-of-\d{5,})")

# Values of DataType in types.proto.
STRING, VARIANT = 7, 21
INTEGERS = {3, 9, 22, 23}
GRAPH_DEF = 2  # its field number in meta_graph.proto

# The variables that count steps, the most trusted first.
COUNTERS = [
    re.compile(rf"(?:{name})(?:/\.ATTRIBUTES/VARIABLE_VALUE)?")
    for name in (r"(?:.*/)?_?global_step", r"(?:train_)?step", r"(?:.*/)?_?iter(?:ations?)?")
]


class Bundle(Format):
    name = "tensorflow"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in names:
            if match := PART.fullmatch(name):
                found[match[1]].append(name)
        if folder.name == "variables":  # a SavedModel, whose saved_model.pb is written last
            found.pop("variables", None)
        for prefix, files in found.items():
            if f"{prefix}.meta" in names:
                files.append(f"{prefix}.meta")
        return found

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        shards, tensors = _index(path, files)
        data = [Path(f"{path}.data-{n:05}-of-{shards:05}") for n in range(min(shards, len(files)))]
        require({file.name for file in files}, *(shard.name for shard in data))
        if (meta := Path(f"{path}.meta")) in files:
            _verify_graph(meta)

        scalars = {}
        tensors.sort(key=lambda tensor: (tensor.shard, tensor.offset))
        for number, group in groupby(tensors, key=lambda tensor: tensor.shard):
            with data[number].open("rb") as file:
                shard = Reader(file, data[number].name)
                unread = shard.size
                for tensor in group:
                    stored = shard.at(tensor.offset, tensor.size)
                    unread -= tensor.size
                    shard.expect(unread >= 0)  # else tensors overlap
                    shard.expect(masked(_crc(tensor, stored)) == tensor.checksum)
                    if tensor.dtype in INTEGERS and tensor.elements == 1 and tensor.size <= 8:
                        value = stored.at(0).take(tensor.size)
                        scalars[tensor.name] = int.from_bytes(value, "little", signed=True)
        return _step(scalars)

    def point_to(self, path: Path) -> None:
        bundle_state.point_to(path)


def _index(prefix: Path, files: Sequence[Path]) -> tuple[int, list[Tensor]]:
    path = Path(f"{prefix}.index")
    require({file.name for file in files}, path.name)
    with path.open("rb") as file:
        index = Reader(file, path.name)
        alone = len(files) == 1 and not is_index(index)
        if alone and naming.parse(prefix.name).role != naming.Role.CHECKPOINT:
            raise NotACheckpointError  # search libraries write `.index` files too
        return read_index(index)


def _verify_graph(path: Path) -> None:
    """The graph has no checksum, but a cut shows in its framing."""
    with path.open("rb") as file:
        graph = Reader(file, path.name)
        graph.expect(GRAPH_DEF in protobuf.parse(graph).parts)


def _crc(tensor: Tensor, stored: Reader) -> int:
    # Lengths are stored as varints, but enter the checksum at a fixed width.
    crc = 0
    if tensor.dtype == STRING:
        for _ in range(tensor.elements):
            length = stored.varint()
            crc = crc32c(_fixed(length, 4 if length < 1 << 32 else 8, stored), crc)
    elif tensor.dtype == VARIANT:
        for _ in range(tensor.elements):
            length = stored.varint()
            crc = crc32c(_fixed(length, 8, stored), crc)
            for chunk in stored.part(length + 4).chunks():
                crc = crc32c(chunk, crc)
    for chunk in stored.chunks():
        crc = crc32c(chunk, crc)
    return crc


def _fixed(length: int, width: int, stored: Reader) -> bytes:
    stored.expect(length <= stored.left)
    return length.to_bytes(width, "little")


def _step(scalars: dict[str, int]) -> int | None:
    counts = [
        max((value for name, value in scalars.items() if counter.fullmatch(name)), default=-1)
        for counter in COUNTERS
    ]
    # A counter that was made but never advanced gives way to one that was.
    return next((count for count in counts if count > 0), 0 if 0 in counts else None)
