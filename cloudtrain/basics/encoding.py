"""Typed values as bytes: packed for links and caches, JSON for what people may open."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgpack
import msgspec
import zstandard

from cloudtrain.basics import planes
from cloudtrain.basics.files import write_atomically
from cloudtrain.errors import CloudtrainError

T = TypeVar("T")

LARGEST_PACKED = 1 << 30
# File names on Linux need not be UTF-8.
_NAMES = "surrogateescape"
_PLANES = 1  # our msgpack extension


def pack(value: object) -> bytes:
    plain = msgspec.to_builtins(value, builtin_types=(bytes,))
    packed = msgpack.packb(_with_planes(plain, depth=3), unicode_errors=_NAMES)
    return zstandard.compress(packed, 1)


def _with_planes(plain: object, depth: int) -> object:
    """A transfer's blocks lie in a list, at most that deep in a call."""
    if isinstance(plain, bytes) and planes.suit(plain):
        return msgpack.ExtType(_PLANES, msgpack.packb(planes.split(plain)))
    if isinstance(plain, list | tuple) and depth:
        return [_with_planes(each, depth - 1) for each in plain]
    return plain


def unpack(data: bytes) -> Any:
    """Raises ValueError."""
    room = LARGEST_PACKED

    def spend(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise ValueError("too large")

    def join(code: int, packed: bytes) -> bytes:
        parts = convert(msgpack.unpackb(packed), list[bytes])
        spend(planes.size(parts))
        return planes.join(parts)

    try:
        spend(zstandard.frame_content_size(data))
        return msgpack.unpackb(zstandard.decompress(data), unicode_errors=_NAMES, ext_hook=join)
    except (zstandard.ZstdError, msgpack.UnpackException, TypeError) as error:
        raise ValueError(error) from error


def convert(plain: object, kind: type[T]) -> T:
    """Raises ValueError."""
    try:
        return msgspec.convert(plain, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise ValueError(error) from error


def check_version(plain: Any, newest: int, source: object) -> Any:
    if plain["version"] > newest:
        raise CloudtrainError(
            f"{source} was written by a newer cloudtrain. Upgrade cloudtrain and try again."
        )
    return plain


def to_json(value: object, indent: int | None = 2) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=indent)


def save_json(path: Path, value: object) -> None:
    write_atomically(path, f"{to_json(value)}\n".encode())


def load_json(path: Path, kind: type[T], version: int) -> T:
    return from_json(path.read_bytes(), kind, version, path)


def load_json_if_there(path: Path, kind: type[T], version: int) -> T | None:
    try:
        return load_json(path, kind, version)
    except FileNotFoundError:
        return None


def from_json(data: bytes, kind: type[T], version: int, path: object) -> T:
    try:
        return convert(check_version(json.loads(data), version, path), kind)
    except (ValueError, KeyError, TypeError) as error:
        raise CloudtrainError(
            f"{path} is damaged ({error}). Repair it or restore it from a backup."
        ) from error
