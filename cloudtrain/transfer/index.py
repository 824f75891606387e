"""What a folder remembers between transfers: its files' hashes, and what was last synced."""

import contextlib
import os
import stat
import struct
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cloudtrain.basics import encoding
from cloudtrain.basics.files import write_atomically
from cloudtrain.transfer import cutting
from cloudtrain.transfer.manifest import MARK, Contents, Entry, hash_block
from cloudtrain.transfer.walk import Status, signature

_VERSION = 1
# A file written within one tick of a coarse clock can change again and keep its signature.
_SETTLED_NS = 2_000_000_000
_SIGNATURE = struct.Struct("<QQQ")
_PART = 10_000


class Index:
    """Losing it is safe: files are hashed again, and one that differs is set aside."""

    def __init__(self, file: Path) -> None:
        self._file = file
        # Each file's signature, then its content: one object a file keeps a large index small.
        self._hashes: dict[str, bytes] = {}
        self.synced: Contents = {}
        self._dirty = False
        try:
            stored = encoding.check_version(encoding.unpack(file.read_bytes()), _VERSION, file)
            self._hashes = _joined(stored["hashes"])
            self.synced = _joined(stored["synced"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass

    def describe(self, root: Path, path: str, status: Status | os.stat_result) -> Entry:
        if path.endswith("/"):
            return Entry(0, 0, False, b"")
        known = self._hashes.get(path, b"")
        content = known[_SIGNATURE.size :]
        if not known.startswith(_stamp(status)):
            settled = abs(time.time_ns() - status.st_mtime_ns) > _SETTLED_NS
            content = _hash_file(f"{root}/{path}", status.st_size)
            if settled:
                self.remember(path, status, content)
        # Windows has no such bit.
        executable = (
            path.endswith(".sh") if os.name == "nt" else bool(status.st_mode & stat.S_IXUSR)
        )
        return Entry(status.st_size, status.st_mtime_ns, executable, content)

    def remember(self, path: str, status: Status | os.stat_result, content: bytes) -> None:
        self._hashes[path] = _stamp(status) + content
        self._dirty = True

    def last_seen(self, least_size: int) -> Iterator[tuple[str, bytes]]:
        """Paths, and what they held."""
        for path, known in self._hashes.items():
            if _SIGNATURE.unpack_from(known)[0] >= least_size:
                yield path, known[_SIGNATURE.size :]

    def mark_synced(self, path: str, content: bytes) -> None:
        if self.synced.get(path) != content:
            self.synced[path] = content
            self._dirty = True

    def forget(self, path: str) -> None:
        self._hashes.pop(path, None)
        self.synced.pop(path, None)
        self._dirty = True

    def save(self) -> None:
        if self._dirty:
            stored = {
                "version": _VERSION,
                "hashes": _parts(self._hashes),
                "synced": _parts(self.synced),
            }
            # A full disk must not keep files from leaving it.
            with contextlib.suppress(OSError):
                write_atomically(self._file, encoding.pack(stored))
                self._dirty = False


def _parts(table: dict[str, bytes]) -> list[bytes]:
    """Packing copies its input a few times, so it gets a little at a time."""
    rows = iter(table.items())
    return [encoding.pack(part) for part in iter(lambda: dict(islice(rows, _PART)), {})]


def _joined(parts: list[bytes]) -> dict[str, bytes]:
    table: dict[str, bytes] = {}
    for part in parts:
        table |= encoding.convert(encoding.unpack(part), dict[str, bytes])
    return table


def _stamp(status: Status | os.stat_result) -> bytes:
    size, modified, changed = signature(status)
    return _SIGNATURE.pack(size, modified % 2**64, changed % 2**64)


def _hash_file(file: str, size: int) -> bytes:
    # Only `size` bytes, so that a log that keeps growing is described as it was when listed.
    with open(file, "rb") as stream:
        return b"".join(
            [MARK.pack(n, hash_block(stream.read(n))) for n in cutting.lengths(stream, size)]
        )
