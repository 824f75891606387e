"""TensorStore's OCDBT, in which Orbax keeps arrays: a manifest names the root of a B+tree.

The manifest and the nodes have checksums. A large value lies outside them, and has none.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints.binary import CHUNK, LARGEST_RECORD, Reader
from cloudtrain.checkpoints.crc import crc32c
from cloudtrain.checkpoints.interface import BrokenError, UnverifiedError, require

MANIFEST = "manifest.ocdbt"
MANIFEST_MAGIC, NODE_MAGIC = bytes.fromhex("0cdb3a2a"), bytes.fromhex("0cdb20de")
ZSTD = 1


class Place(NamedTuple):
    base: str
    """The start of `name` that a node in this place passes on to the files that it names."""
    name: str
    offset: int
    length: int


class Store:
    """The newest version of the store in `folder`, a prefix of the names of `files`."""

    def __init__(self, files: Mapping[str, Path], folder: str) -> None:
        self._files = files
        self._seen: set[Place] = set()
        self.values: dict[str, bytes | None] = {}
        """None for a value that lies outside the tree."""
        with self._opened(folder + MANIFEST) as file:
            waiting = _root(_unwrap(file, MANIFEST_MAGIC), folder)
        while waiting:
            waiting += self._visit(*waiting.pop())

    @contextmanager
    def _opened(self, name: str) -> Iterator[Reader]:
        require(self._files, name)
        with self._files[name].open("rb") as file:
            yield Reader(file, name)

    def _visit(self, prefix: bytes, place: Place) -> list[tuple[bytes, Place]]:
        """Take in a leaf's values, or return a node's children with the start of their keys."""
        with self._opened(place.name) as file:
            file.expect(place not in self._seen)
            self._seen.add(place)
            node = _unwrap(file.at(place.offset, place.length), NODE_MAGIC)
        height, table, count = node.integer(1), _file_table(node, place.base), node.varint()
        shared, own = _column(node, count - 1), _column(node, count)
        if height:
            common = _column(node, count)
            starts = zip(_strings(node, shared, own), common, strict=True)
            prefixes = [prefix + start[:size] for start, size in starts]
            return list(zip(prefixes, _places(node, table, count), strict=True))

        keys = [(prefix + key).decode(errors="replace") for key in _strings(node, shared, own)]
        lengths, outside = _column(node, count), _column(node, count)
        far = [length for length, kind in zip(lengths, outside, strict=True) if kind]
        ends: dict[str, int] = {}
        for _, name, offset, length in _places(node, table, len(far), far):
            ends[name] = max(ends.get(name, 0), offset + length)
        for name, end in ends.items():
            with self._opened(name) as file:
                file.at(0, end)
        for key, length, kind in zip(keys, lengths, outside, strict=True):
            self.values[key] = None if kind else node.take(length)
        return []


def decompress(data: bytes, what: str) -> bytes:
    import zstandard

    unpacked = bytearray()
    try:
        with zstandard.ZstdDecompressor().stream_reader(data) as stream:
            while chunk := stream.read(CHUNK):
                unpacked += chunk
                if len(unpacked) > 2 * LARGEST_RECORD:  # Orbax's nodes stay below 100 MB
                    raise UnverifiedError
    except zstandard.ZstdError as error:
        raise BrokenError(f"{what} is damaged") from error
    return bytes(unpacked)


def _unwrap(record: Reader, magic: bytes) -> Reader:
    record.expect(record.take(len(magic)) == magic)
    data = record.at(0, record.integer(8))
    record.expect(crc32c(data.take(data.size - 4)) == data.integer(4))
    if record.varint():  # a later version of the format
        raise UnverifiedError
    is_packed, body = record.varint() == ZSTD, record.take(record.left - 4)
    return Reader.of(decompress(body, record.what) if is_packed else body, record.what)


def _root(manifest: Reader, folder: str) -> list[tuple[bytes, Place]]:
    manifest.take(16)  # the store's id
    if manifest.varint():  # the versions are in numbered manifests, which Orbax does not write
        raise UnverifiedError
    _column(manifest, 2)  # the largest sizes of a value and a node
    manifest.take(1)  # the width of the tree of versions
    if manifest.varint() == ZSTD:
        manifest.take(4)  # its level
    table, count = _file_table(manifest, folder), manifest.varint()
    _column(manifest, count)  # the versions' numbers
    manifest.take(count)  # their heights
    # A version without keys has a root without a file.
    return [(b"", root) for root in _places(manifest, table, count)[-1:] if root.name != folder]


def _file_table(node: Reader, base: str) -> list[tuple[str, str]]:
    count = node.varint()
    shared, own, bases = _column(node, count - 1), _column(node, count), _column(node, count)
    names = [name.decode("ascii", "replace") for name in _strings(node, shared, own)]
    node.expect(all(len(name) < 256 and name.isprintable() for name in names))
    return [(base + name[:size], base + name) for name, size in zip(names, bases, strict=True)]


def _places(
    node: Reader, table: list[tuple[str, str]], count: int, lengths: list[int] | None = None
) -> list[Place]:
    files, offsets = _column(node, count), _column(node, count)
    node.expect(all(file < len(table) for file in files))
    rows = zip(files, offsets, _column(node, count) if lengths is None else lengths, strict=True)
    return [Place(*table[file], offset, length) for file, offset, length in rows]


def _column(node: Reader, count: int) -> list[int]:
    return [node.varint() for _ in range(count)]


def _strings(node: Reader, shared: list[int], own: list[int]) -> list[bytes]:
    """Each is stored as what follows the start that it shares with the one before."""
    strings = [b""]
    for kept, added in zip([0, *shared], own, strict=False):
        strings.append(strings[-1][:kept] + node.take(added))
    return strings[1:]
