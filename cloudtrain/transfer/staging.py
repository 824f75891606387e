"""Where pieces gather until their files are whole. It outlives a broken transfer."""

import errno
import os
import shutil
from pathlib import Path

from cloudtrain.transfer.manifest import Entry, Piece, hash_block

_WRITE = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)


def read_piece(file: str, piece: Piece) -> bytes:
    try:
        with open(file, "rb") as stream:
            stream.seek(piece.offset)
            return stream.read(piece.length)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


class Staging:
    def __init__(self, folder: Path, *, durable: bool) -> None:
        self._folder = folder
        self._durable = durable
        self._left: set[str] = set()

    def open(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._left = {f"{self._folder}/{name}" for name in os.listdir(self._folder)}

    def holds(self, piece: Piece) -> bool:
        if not self._left:
            return False
        file = self._file(piece.path)
        return file in self._left and piece.matches(read_piece(file, piece))

    def need(self, size: int) -> None:
        """Fail now, rather than fill the disk first."""
        if size > shutil.disk_usage(self._folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write(self, piece: Piece, block: bytes) -> None:
        with open(os.open(self._file(piece.path), _WRITE, 0o666), "wb") as stream:
            stream.seek(piece.offset)
            stream.write(block)

    def place(self, path: str, entry: Entry, target: str) -> None:
        file = self._file(path)
        if self._durable or not entry.size or file in self._left:
            with open(os.open(file, _WRITE, 0o666), "wb") as stream:
                stream.truncate(entry.size)
                if self._durable:
                    os.fsync(stream.fileno())
        os.utime(file, ns=(entry.mtime_ns, entry.mtime_ns))
        try:
            os.replace(file, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The target lies behind a link to another disk.
            os.replace(shutil.copy2(file, f"{target}.cloudtrain-partial"), target)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, path: str) -> str:
        return f"{self._folder}/{hash_block(path.encode(errors='surrogateescape')).hex()}"
