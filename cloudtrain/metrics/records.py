"""The framing of an event file: length, its checksum, data, its checksum."""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from cloudtrain.checkpoints.crc import masked_crc32c

_HEADER = struct.Struct("<QI")
_FOOTER = 4
_WINDOW = 1 << 16
# TensorFlow 1 puts a step's scalars and pictures in one record. Larger ones are stepped over.
_LARGEST = 4 << 20
# The upper half of a length, its checksum, and the key of the time that starts each event.
_LIKELY_HEADER = re.compile(rb"\x00{4}.{4}\x09", re.S)


class Records:
    """A place in a file that may still be growing, and may be damaged."""

    def __init__(self) -> None:
        self.offset = 0
        self._lost = False

    def jump(self, offset: int) -> None:
        self.offset, self._lost = offset, True

    def read(self, file: BinaryIO, size: int) -> Iterator[bytes]:
        """Each whole record. It yields b"" for what it passes over, so that a caller can stop."""
        start, window = 0, b""
        while self.offset + _HEADER.size < size:
            at = self.offset - start
            if self._lost or at + _HEADER.size > len(window):
                start, window, at = file.seek(self.offset), file.read(_WINDOW), 0
                if len(window) <= _HEADER.size:
                    return
            if self._lost:
                self._search(window)
                yield b""
                continue
            length, expected = _HEADER.unpack_from(window, at)
            if masked_crc32c(window[at : at + 8]) != expected:
                self.jump(self.offset + 1)
                continue
            whole = _HEADER.size + length + _FOOTER
            if self.offset + whole > size:
                return
            if at + whole > len(window) and length <= _LARGEST:
                start, window, at = file.seek(self.offset), file.read(max(whole, _WINDOW)), 0
            self.offset += whole
            end = at + whole - _FOOTER
            data = window[at + _HEADER.size : end] if length <= _LARGEST else b""
            intact = masked_crc32c(data) == int.from_bytes(window[end : end + _FOOTER], "little")
            yield data if intact else b""

    def _search(self, window: bytes) -> None:
        at = 0
        while match := _LIKELY_HEADER.search(window, at + 4):
            at = match.start() - 4
            if masked_crc32c(window[at : at + 8]) == _HEADER.unpack_from(window, at)[1]:
                self.offset, self._lost = self.offset + at, False
                return
            at += 1
        self.offset += len(window) - _HEADER.size
