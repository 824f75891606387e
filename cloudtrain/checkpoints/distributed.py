"""`torch.distributed.checkpoint`: `.metadata` says where each item lies in `__RANK_N.distcp`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints import json_file, pickle_outline, safetensors, steps, torch_file
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError, Format, UnverifiedError, require

METADATA = ".metadata"
PART = re.compile(r"__(\d+)_\d+\.distcp")
OWN_METADATA = re.compile(r"__\d+\.metadata")  # of one rank, with `use_collectives=False`
MOST_OPCODES = 10_000_000  # about 200,000 shards of tensors


class Item(NamedTuple):
    name: str
    offset: int
    length: int
    is_transformed: bool
    """By an extension, such as compression."""


class Distributed(Format):
    name = "pytorch-distributed"

    def find(self, folder: Path, names: Collection[str]) -> dict[str, list[str]]:
        own = [name for name in names if name.endswith((".distcp", METADATA))]
        if any(map(PART.fullmatch, own)) or (METADATA in own and _is_pickle(folder / METADATA)):
            return {".": own}
        return {}

    def verify(self, path: Path, files: Sequence[Path]) -> int | None:
        names = {file.name for file in files}
        by_rank = METADATA not in names and any(map(OWN_METADATA.fullmatch, names))
        if by_rank:
            ranks = {part[1] for part in map(PART.fullmatch, names) if part}
            indexes = {f"__{rank}{METADATA}" for rank in {*ranks, "0"}}
            indexes.update(filter(OWN_METADATA.fullmatch, names))
        else:
            indexes = {METADATA}  # written last
        require(names, *sorted(indexes))
        parts = {name: items for index in indexes for name, items in _parts(path / index).items()}
        require(names, *sorted(parts))

        values: dict[str, object] = {}
        verified = not by_rank  # nothing then says how many ranks there were
        for name, items in sorted(parts.items()):
            verified &= _read(path / name, items, values)
        step = steps.find_flattened(values)
        if not verified:
            raise UnverifiedError(step)
        return step


def _read(path: Path, items: list[Item], values: dict[str, object]) -> bool:
    """Check a rank's file, and add its items to `values`. Returns whether all have checksums."""
    with path.open("rb") as file:
        whole = Reader(file, path.name)
        starts_with_json = whole.size > 8 and whole.at(8).take(1) == b"{"
        if starts_with_json and not items[0].is_transformed:  # by `serialization_format`
            safetensors.read(path)
            return False
        whole.at(0, max(item.offset + item.length for item in items))
        whole.expect(sum(item.length for item in items) <= whole.size)
        verified = True
        for item in items:
            if item.is_transformed:
                verified = False
                continue
            outline, has_checksums = torch_file.read_stretch(
                path, whole.at(item.offset, item.length)
            )
            values[item.name] = outline and outline.value
            verified &= has_checksums
        return verified


def _is_pickle(path: Path) -> bool:
    """Other programs use the name `.metadata` too."""
    try:
        with path.open("rb") as file:
            return b"torch.distributed.checkpoint" in file.read(64)
    except OSError:
        return False


def _parts(path: Path) -> dict[str, list[Item]]:
    """The items of each file that the metadata names."""
    with path.open("rb") as file:
        metadata = Reader(file, path.name)
        try:
            outline = pickle_outline.read(metadata, MOST_OPCODES)
        except pickle_outline.TooIntricateError as error:
            raise UnverifiedError from error
    parts = defaultdict(list)
    for index, place in outline.under_objects:
        match index, place:
            case {"fqn": str(item)}, {
                "relative_path": str(name),
                "offset": int(offset),
                "length": int(length),
            } if json_file.is_file_name(name):
                is_transformed = "transform_descriptors" in place
                parts[name].append(Item(item, offset, length, is_transformed))
            case {"fqn": _}, _:
                raise BrokenError(f"{path.name} is damaged")
    metadata.expect(isinstance(outline.value, dict) and "storage_data" in outline.value)
    return parts
