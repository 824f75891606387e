"""Where pieces gather until their files are whole. It outlives a broken transfer.

Files that go into one folder wait in one folder, so that a new one is placed by a single rename.
"""

import errno
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cloudtrain.transfer.manifest import Entry, Manifest, Piece, hash_block

_BINARY = getattr(os, "O_BINARY", 0)
_WRITE = os.O_WRONLY | os.O_CREAT | _BINARY
# A disk serves many for the price of one.
_FLUSHES_AT_ONCE = 16


def read_piece(file: str, piece: Piece) -> bytes:
    # Without Python's file objects, which double the cost of a small file.
    try:
        descriptor = os.open(file, os.O_RDONLY | _BINARY)
        try:
            os.lseek(descriptor, piece.offset, os.SEEK_SET)
            block = b""
            while len(block) < piece.length and (
                more := os.read(descriptor, piece.length - len(block))
            ):
                block += more
            return block
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return b""


class Staging:
    def __init__(self, folder: Path, *, durable: bool) -> None:
        self._folder = folder
        self._durable = durable
        self._left: set[str] = set()

    def open(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._left = {
            f"{self._folder}/{os.path.basename(folder)}/{name}"
            for folder, _, names in os.walk(self._folder)
            for name in names
        }

    def held(self, wanted: Iterable[Piece]) -> Iterator[Piece]:
        for piece in wanted if self._left else ():
            file = self._file(piece.path)
            if file in self._left and piece.matches(read_piece(file, piece)):
                yield piece

    def need(self, size: int) -> None:
        """Fail now, rather than fill the disk first."""
        if size > shutil.disk_usage(self._folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write(self, piece: Piece, block: bytes) -> None:
        descriptor = _open_to_write(self._file(piece.path))
        try:
            os.lseek(descriptor, piece.offset, os.SEEK_SET)
            while block:
                block = block[os.write(descriptor, block) :]
        finally:
            os.close(descriptor)

    def finish(self, paths: list[str], files: Manifest) -> None:
        def finish_share(first: int) -> None:
            for path in paths[first::threads]:
                self._finish(path, files[path])

        threads = _FLUSHES_AT_ONCE if self._durable else 1
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(finish_share, range(threads)))

    def _finish(self, path: str, entry: Entry) -> None:
        file = self._file(path)
        if self._durable or not entry.size or file in self._left:
            with open(_open_to_write(file), "wb") as stream:
                stream.truncate(entry.size)
                if self._durable:
                    os.fsync(stream.fileno())
        os.utime(file, ns=(entry.mtime_ns, entry.mtime_ns))

    def place(self, path: str, target: str) -> None:
        file = self._file(path)
        try:
            os.replace(file, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # The target lies behind a link to another disk.
            os.replace(shutil.copy2(file, f"{target}.cloudtrain-partial"), target)

    def place_folder(self, paths: Collection[str], target: Path) -> bool:
        """Whether `paths`, the files of one folder, could become the new folder `target`."""
        folder = os.path.dirname(self._file(next(iter(paths))))
        try:
            if os.path.lexists(target) or len(os.listdir(folder)) != len(paths):
                return False
            target.parent.mkdir(parents=True, exist_ok=True)
            os.rename(folder, target)
        except OSError:
            return False
        return True

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        return f"{self._folder}/{hash_block(folder.encode(errors='surrogateescape')).hex()}/{name}"


def _open_to_write(file: str) -> int:
    try:
        return os.open(file, _WRITE, 0o666)
    except FileNotFoundError:
        # Not its parents: after the commit, or a `down`, nothing may be left here again.
        Path(file).parent.mkdir(exist_ok=True)
        return os.open(file, _WRITE, 0o666)
