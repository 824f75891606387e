"""CRC-32 of stretches of a file. zlib's takes several times as long as the read."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import fastcrc

from cloudtrain.checkpoints.binary import CHUNK
from cloudtrain.checkpoints.interface import BrokenError


class Span(NamedTuple):
    start: int
    size: int


def crc32(path: Path, spans: Sequence[Span]) -> list[int]:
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
