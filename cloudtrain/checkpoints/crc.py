"""CRC-32 of stretches of a file, on several cores: one alone is slower than a read."""

import os
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cloudtrain.checkpoints.binary import CHUNK
from cloudtrain.checkpoints.interface import BrokenError

MOST_THREADS = 4  # the job needs the other cores
SMALLEST_SHARE = 1 << 24
POLYNOMIAL = 0xEDB88320
ONE = 1 << 31  # polynomials are written with the lowest power in the highest bit


class Span(NamedTuple):
    start: int
    size: int


def crc32(path: Path, spans: Sequence[Span]) -> list[int]:
    total = sum(span.size for span in spans)
    threads = min(MOST_THREADS, os.cpu_count() or 1, total // SMALLEST_SHARE)
    if threads < 2:
        return _in_turn(path, spans)

    from concurrent.futures import ThreadPoolExecutor

    shares = _divide(spans, total // threads + 1)
    crcs = [0] * len(spans)
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(partial(_in_turn, path), ([*share.values()] for share in shares))
        for share, result in zip(shares, results, strict=True):
            for (number, piece), crc in zip(share.items(), result, strict=True):
                crcs[number] = _shift(crcs[number], piece.size) ^ crc
    return crcs


def _divide(spans: Sequence[Span], portion: int) -> list[dict[int, Span]]:
    """Runs of `portion` bytes, each as its pieces by the number of the span they are from."""
    shares: list[dict[int, Span]] = []
    room = 0
    for number, (start, left) in enumerate(spans):
        while left:
            if not room:
                shares.append({})
                room = portion
            size = min(left, room)
            shares[-1][number] = Span(start, size)
            start, left, room = start + size, left - size, room - size
    return shares


def _in_turn(path: Path, spans: Sequence[Span]) -> list[int]:
    buffer = memoryview(bytearray(min(CHUNK, max((span.size for span in spans), default=0))))
    crcs = []
    with path.open("rb", buffering=0) as file:
        for start, left in spans:
            file.seek(start)
            crc = 0
            while left:
                if not (size := file.readinto(buffer[:left])):
                    raise BrokenError(f"{path.name} is cut short")
                crc = zlib.crc32(buffer[:size], crc)
                left -= size
            crcs.append(crc)
    return crcs


def _shift(crc: int, size: int) -> int:
    """What a CRC adds to that of `size` bytes that follow: itself, times x to the 8 * size."""
    power = ONE >> 8
    while size and crc:
        if size & 1:
            crc = _multiply(crc, power)
        power, size = _multiply(power, power), size >> 1
    return crc


def _multiply(one: int, other: int) -> int:
    product = 0
    for bit in range(32):
        if one & ONE >> bit:
            product ^= other
        other = other >> 1 ^ (POLYNOMIAL if other & 1 else 0)
    return product
