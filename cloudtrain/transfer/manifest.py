"""How files are described: by the hashes of their pieces."""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import xxhash

hash_block = xxhash.xxh3_128_digest
PIECE_SIZE = 2 << 20  # at most
MARK = struct.Struct("<L16s")  # a piece's length and hash
GROUPS = 256


class Entry(NamedTuple):
    size: int
    mtime_ns: int
    executable: bool
    content: bytes  # the MARK of each piece, in order

    @property
    def is_plausible(self) -> bool:
        if len(self.content) % MARK.size or abs(self.mtime_ns) >= 1 << 63:
            return False
        lengths = [length for length, _ in MARK.iter_unpack(self.content)]
        return sum(lengths) == self.size and max(lengths, default=0) <= PIECE_SIZE


class Piece(NamedTuple):
    path: str
    offset: int
    length: int
    hash: bytes

    def matches(self, block: bytes) -> bool:
        return len(block) == self.length and hash_block(block) == self.hash


# Paths are posix and relative to the project folder. An empty folder's ends with a slash.
Manifest = dict[str, Entry]
Contents = dict[str, bytes]


def pieces(files: Manifest) -> Iterator[Piece]:
    for path, entry in files.items():
        yield from pieces_of(path, entry.content)


def pieces_of(path: str, content: bytes) -> Iterator[Piece]:
    offset = 0
    for length, digest in MARK.iter_unpack(content):
        yield Piece(path, offset, length, digest)
        offset += length


def contents(files: Manifest) -> Contents:
    return {path: entry.content for path, entry in files.items()}


def group_of(path: str) -> int:
    return zlib.crc32(path.encode(errors="surrogateescape")) % GROUPS


def fingerprints(files: Iterable[tuple[str, Entry]]) -> list[bytes]:
    """One for each group of files, so that only groups that differ are listed across a link."""
    sums = [0] * GROUPS
    for path, entry in files:
        line = b"%b\0%d%b" % (
            path.encode(errors="surrogateescape"),
            entry.executable,
            entry.content,
        )
        sums[group_of(path)] ^= xxhash.xxh3_128_intdigest(line)
    return [total.to_bytes(16) if total else b"" for total in sums]


def total_size(files: Manifest) -> int:
    return sum(entry.size for entry in files.values())


def differing(source: Manifest, target: Manifest, synced: Mapping[str, bytes]) -> Manifest:
    """What to send: files that the target lacks, or that changed here since the last sync.

    A file that changed only at the target stays as it is there.
    """
    return {
        path: entry
        for path, entry in source.items()
        if path not in target or entry.content not in (target[path].content, synced.get(path))
    }
