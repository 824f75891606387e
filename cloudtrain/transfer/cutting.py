"""Where a file is cut into pieces: so that an unchanged tensor gives the same pieces again."""

import struct
import zipfile
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO

from cloudtrain.transfer.manifest import PIECE_SIZE

_SMALLEST_STEP = 256 << 10
_MOST_PIECES = 4096  # in a file, unless they would grow past PIECE_SIZE
_ZIP_END = struct.Struct("<4s8xL6x")  # the mark, and the size of the list of members
_ZIP_HEADER = struct.Struct("<26xHH")  # the lengths of the name and the padding that follow
# A longer list is a data set's, and takes much memory to read.
_LONGEST_ZIP_LIST = 2 << 20
_SMALLEST_MEMBER = 16 << 10


def lengths(stream: BinaryIO, size: int) -> list[int]:
    """They depend on the bytes alone, so both sides cut alike. Leaves the stream at its start."""
    if size <= _SMALLEST_STEP:
        return [size] if size else []
    step = min(PIECE_SIZE, max(_SMALLEST_STEP, 1 << (size // _MOST_PIECES).bit_length()))
    try:
        edges = {edge for edge in _member_edges(stream, size) if 0 < edge < size}
    except (zipfile.BadZipFile, struct.error, ValueError, OverflowError, NotImplementedError):
        edges = set()
    stream.seek(0)
    return [
        min(step, end - offset)
        for start, end in pairwise([0, *sorted(edges), size])
        for offset in range(start, end, step)
    ]


def _member_edges(stream: BinaryIO, size: int) -> Iterator[int]:
    """PyTorch writes a zip. Each tensor's header holds the file's name, and so shifts it."""
    stream.seek(size - _ZIP_END.size)
    mark, listed = _ZIP_END.unpack(stream.read(_ZIP_END.size))
    if mark != b"PK\5\6" or listed > _LONGEST_ZIP_LIST:
        return
    for member in zipfile.ZipFile(stream).infolist():
        if member.compress_size >= _SMALLEST_MEMBER and 0 <= member.header_offset < size:
            stream.seek(member.header_offset)
            rest = sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
            yield (start := stream.tell() + rest)
            yield start + member.compress_size
