"""Bounded reads, so that a damaged length never becomes a huge allocation."""

from collections.abc import Iterator
from io import SEEK_END, BytesIO
from typing import BinaryIO

from cloudtrain.checkpoints.interface import BrokenError

CHUNK = 1 << 18  # small enough to be still in the CPU's cache for the checksum
LARGEST_RECORD = 1 << 26


class Reader:
    """A cursor over one stretch of a file. `what` names the stretch in problems."""

    def __init__(self, file: BinaryIO, what: str, start: int = 0, size: int | None = None) -> None:
        self._file = file
        self.start = start
        self.what = what
        self.size = file.seek(0, SEEK_END) - start if size is None else size
        self.position = 0

    @classmethod
    def of(cls, data: bytes, what: str) -> "Reader":
        return cls(BytesIO(data), what)

    @property
    def left(self) -> int:
        return self.size - self.position

    def expect(self, condition: object) -> None:
        if not condition:
            raise BrokenError(f"{self.what} is damaged")

    def at(self, offset: int, size: int | None = None) -> "Reader":
        """A new cursor over part of this stretch, by default up to its end."""
        size = self.size - offset if size is None else size
        if offset < 0 or size < 0 or offset + size > self.size:
            raise BrokenError(f"{self.what} is cut short")
        return Reader(self._file, self.what, self.start + offset, size)

    def part(self, size: int) -> "Reader":
        """Step over the next bytes without reading them, and return a cursor over them."""
        part = self.at(self.position, size)
        self.position += size
        return part

    def take(self, size: int) -> bytes:
        self.expect(0 <= size <= LARGEST_RECORD)
        self._file.seek(self.start + self.position)
        data = self._file.read(min(size, self.left))
        if len(data) < size:
            raise BrokenError(f"{self.what} is cut short")
        self.position += size
        return data

    def chunks(self) -> Iterator[bytes]:
        while self.left:
            yield self.take(min(self.left, CHUNK))

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise BrokenError(f"{self.what} is damaged")
