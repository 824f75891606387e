"""How files are described: by the hashes of their pieces."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import xxhash

hash_block = xxhash.xxh3_128_digest
PIECE_SIZE = 4 << 20
HASH_SIZE = len(hash_block(b""))


class Entry(NamedTuple):
    size: int
    mtime_ns: int
    executable: bool
    content: bytes  # the hash of each piece, in order

    @property
    def is_plausible(self) -> bool:
        hashes = -(-self.size // PIECE_SIZE) * HASH_SIZE
        return self.size >= 0 and len(self.content) == hashes and abs(self.mtime_ns) < 1 << 63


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
        for number, offset in enumerate(range(0, entry.size, PIECE_SIZE)):
            digest = entry.content[number * HASH_SIZE : (number + 1) * HASH_SIZE]
            yield Piece(path, offset, min(PIECE_SIZE, entry.size - offset), digest)


def contents(files: Manifest) -> Contents:
    return {path: entry.content for path, entry in files.items()}


def fingerprint(files: Manifest) -> bytes:
    """Equal for equal trees, so that they need not be compared file by file across a link."""
    lines = (
        path.encode(errors="surrogateescape") + bytes([0, entry.executable]) + entry.content
        for path, entry in sorted(files.items())
    )
    return hash_block(b"".join(lines))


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
