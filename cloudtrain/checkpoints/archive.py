"""Zip archives, which Keras and PyTorch both write."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_SET, RawIOBase
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain.checkpoints import crc
from cloudtrain.checkpoints.binary import CHUNK, LARGEST_RECORD, Reader
from cloudtrain.checkpoints.interface import BrokenError, UnverifiedError

if TYPE_CHECKING:
    from zipfile import ZipInfo

SIGNATURE = b"PK\x03\x04"
ENTRY = b"PK\x01\x02"  # of the directory
STORED, DEFLATED = 0, 8
ENCRYPTED_OR_PATCHED = 0x2061
FOLDER_ATTRIBUTE = 0x10
NAME_SIZE_AT, NAME_AT = 26, 30  # in the header before each member
# Weights hardly compress. An archive that grows beyond this is not worth unpacking.
GREATEST_RATIO = 100


class _Bounded(RawIOBase):
    """A stretch as a file. zipfile reads a directory in one go, at whatever size it declares."""

    def __init__(self, stretch: Reader) -> None:
        self._stretch = stretch.at(0)

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        left = max(self._stretch.left, 0)
        return self._stretch.take(left if size < 0 else min(size, left)) if left else b""

    def seek(self, offset: int, whence: int = SEEK_SET, /) -> int:
        position = offset + (0, self._stretch.position, self._stretch.size)[whence]
        if position < 0:  # zipfile tries places before the end, and expects a file's error
            raise ValueError if whence == SEEK_SET else OSError(errno.EINVAL, "before the start")
        self._stretch.position = position
        return position


class Archive:
    """Reads the directory of the archive that `whole` is a cursor over, in the file at `path`."""

    def __init__(self, path: Path, whole: Reader) -> None:
        import zipfile

        self._path = path
        self._whole = whole
        # The directory is written last.
        with self._opened("is cut short") as file, zipfile.ZipFile(file) as archive:
            listed = archive.infolist()
        self.members = {info.filename: info for info in listed}
        whole.expect(len(self.members) == len(listed))
        whole.expect(all(map(_is_plain, listed)))
        # Else the directory is that of an archive inside this one, or members overlap.
        whole.expect(min((info.header_offset for info in listed), default=0) == 0)
        whole.expect(sum(info.compress_size for info in listed) <= whole.size)

    def stored(self, name: str) -> Reader | None:
        """A member where it lies, unless it is compressed."""
        info = self.members[name]
        return self._whole.at(*self._span(info)) if info.compress_type == STORED else None

    def verify(self) -> None:
        """Compare every member with its CRC."""
        stored = [info for info in self.members.values() if info.compress_type == STORED]
        spans = [crc.Span(self._whole.start + at, size) for at, size in map(self._span, stored)]
        found = crc.crc32(self._path, spans)
        self._whole.expect(found == [info.CRC for info in stored])
        if packed := [info for info in self.members.values() if info.compress_type != STORED]:
            self._unpack(packed)

    def _span(self, info: "ZipInfo") -> crc.Span:
        header = self._whole.at(info.header_offset)
        header.expect(header.take(NAME_SIZE_AT).startswith(SIGNATURE))
        name_size, extra_size = header.integer(2), header.integer(2)
        name = header.take(name_size)
        header.expect(info.orig_filename in (name.decode(errors="replace"), name.decode("cp437")))
        header.expect(info.file_size == info.compress_size <= header.left - extra_size)
        return crc.Span(info.header_offset + header.position + extra_size, info.file_size)

    def _unpack(self, packed: list["ZipInfo"]) -> None:
        import zipfile

        # zipfile unpacks the other methods with no bound on memory.
        if any(info.compress_type != DEFLATED for info in packed):
            raise BrokenError(f"{self._path.name} is compressed in a way cloudtrain can't check")
        allowed = LARGEST_RECORD + GREATEST_RATIO * self._whole.size
        with self._opened("is damaged") as file, zipfile.ZipFile(file) as archive:
            for info in packed:
                with archive.open(info.filename) as member:  # compares the CRC at the end
                    while allowed >= 0 and (chunk := member.read(CHUNK)):
                        allowed -= len(chunk)
        if allowed < 0:
            raise UnverifiedError

    @contextmanager
    def _opened(self, problem: str) -> Iterator[_Bounded]:
        with _Bounded(self._whole) as file:
            try:
                yield file
            except OSError:
                raise
            except Exception as error:  # zipfile and zlib have many errors of their own
                raise BrokenError(f"{self._path.name} {problem}") from error


def _is_plain(info: "ZipInfo") -> bool:
    """The directory has no checksum, and PyTorch refuses what zipfile lets pass."""
    return not (
        info.volume
        or info.flag_bits & ENCRYPTED_OR_PATCHED
        or (info.external_attr & FOLDER_ATTRIBUTE and info.file_size)
        or ENTRY in info.comment  # a damaged length made it swallow the next entries
    )


def first_name(head: bytes) -> bytes | None:
    """The name of the first member, if the file's first bytes hold all of it."""
    end = NAME_AT + int.from_bytes(head[NAME_SIZE_AT:][:2], "little")
    return head[NAME_AT:end] if len(head) >= end else None
