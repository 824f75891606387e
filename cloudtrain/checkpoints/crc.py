"""The checksums of checkpoints and of TensorFlow's records."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import fastcrc

from cloudtrain.checkpoints.binary import CHUNK
from cloudtrain.checkpoints.interface import BrokenError


class Span(NamedTuple):
    start: int
    size: int


def crc32c(data: bytes, crc: int = 0) -> int:
    """`crc` is that of the bytes before `data`."""
    return fastcrc.crc32.iscsi(data, crc)


def masked(crc: int) -> int:
    """A CRC-32C in the form that TensorFlow stores."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def masked_crc32c(data: bytes) -> int:
    return masked(fastcrc.crc32.iscsi(data))


def crc32(path: Path, spans: Sequence[Span]) -> list[int]:
    """Of stretches of a file. zlib's takes several times as long as the read."""
    buffer = memoryview(bytearray(min(CHUNK, max((span.size for span in spans), default=0))))
    crcs = []
    with path.open("rb", buffering=0) as file:
        for start, left in spans:
            file.seek(start)
            crc = 0
            while left:
                if not (size := file.readinto(buffer[:left])):
                    raise BrokenError(f"{path.name} is cut short")
                crc = fastcrc.crc32.iso_hdlc(buffer[:size], crc)
                left -= size
            crcs.append(crc)
    return crcs
