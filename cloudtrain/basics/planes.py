"""Compressing floats: every fourth byte holds an exponent, and only those are alike."""

import threading

import zstandard

_WIDTH = 4  # serves 16-bit floats too
_SMALLEST = 16 << 10
_SAMPLE = 4 << 10
# Floats have no repeats worth a search.
_ENTROPY_ONLY = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=6)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(compression_params=_ENTROPY_ONLY).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _PerThread()


def suit(block: bytes) -> bool:
    """Whether a sample from the middle gets clearly smaller by planes than as it is."""
    if len(block) < _SMALLEST:
        return False
    sample = block[(middle := len(block) // 2) : middle + _SAMPLE]
    return sum(map(len, split(sample))) < 0.98 * len(zstandard.compress(sample, 1))


def split(block: bytes) -> list[bytes]:
    return [_zstd.compress(block[start::_WIDTH]) for start in range(_WIDTH)]


def size(planes: list[bytes]) -> int:
    return sum(max(0, zstandard.frame_content_size(plane)) for plane in planes)


def join(planes: list[bytes]) -> bytes:
    """Raises ValueError or ZstdError."""
    block = bytearray(size(planes))
    for start, plane in zip(range(_WIDTH), planes, strict=True):
        block[start::_WIDTH] = _zstd.decompress(plane)
    return bytes(block)
