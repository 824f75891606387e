"""Zarr arrays, versions 2 and 3, among the keys of a store."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from cloudtrain.checkpoints import json_file, ocdbt
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.interface import BrokenError, UnverifiedError

DESCRIPTIONS = (".zarray", "zarr.json")
INTEGERS = ("<i4", "<i8", "<u4", "<u8")

Values = Mapping[str, bytes | None]


def arrays(values: Values) -> dict[str, dict[str, Any]]:
    """Each array's description, by its name."""
    found = {}
    for key, value in values.items():
        name, _, last = key.rpartition("/")
        if last in DESCRIPTIONS:
            if value is None:
                raise UnverifiedError
            found[name] = json_file.parse(Reader.of(value, _label(name)))
    return found


def require_chunks(values: Values, name: str, array: dict[str, Any]) -> None:
    """Each process writes the chunks that it holds, so this finds a process left out."""
    match array:
        case {"shape": list(shape), "chunks": list(chunk)}:
            separator = "/" if array.get("dimension_separator") == "/" else "."
            start = [] if shape else ["0"]
        case {"shape": list(shape), "chunk_grid": {"configuration": {"chunk_shape": list(chunk)}}}:
            separator, start = "/", ["c"]
        case _:
            raise BrokenError(f"{_label(name)} is damaged")
    if len(shape) != len(chunk) or not all(type(n) is int and n > 0 for n in shape + chunk):
        raise BrokenError(f"{_label(name)} is damaged")
    counts = [-(-size // piece) for size, piece in zip(shape, chunk, strict=True)]
    if math.prod(counts) > len(values) or not all(
        f"{name}/{separator.join([*start, *map(str, index)])}" in values
        for index in itertools.product(*map(range, counts))
    ):
        raise BrokenError(f"a part of {_label(name)} is missing")


def integer(values: Values, name: str, array: dict[str, Any]) -> int | None:
    """The value of an array that is one integer, in version 2."""
    if array.get("shape") != [] or array.get("dtype") not in INTEGERS:
        return None
    if not (data := values.get(f"{name}/0")):
        return None
    if array.get("compressor"):
        data = ocdbt.decompress(data, _label(name))
    return int.from_bytes(data, "little", signed=True)


def _label(name: str) -> str:
    return f"the array {name[:100]!a}"
