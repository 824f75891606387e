"""A TensorFlow bundle's `.index`: a LevelDB table from tensor names to where their bytes lie."""

from collections.abc import Iterator
from dataclasses import dataclass

from cloudtrain.checkpoints import protobuf
from cloudtrain.checkpoints.binary import Reader
from cloudtrain.checkpoints.crc import masked_crc32c
from cloudtrain.checkpoints.interface import BrokenError

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
FOOTER_SIZE = 48
LONGEST_KEY = 1 << 14  # keys build on each other, so they could take the square of their size

# Field numbers in tensor_bundle.proto.
NUM_SHARDS = 1
DTYPE, SHAPE, SHARD, OFFSET, SIZE, CRC, SLICES = range(1, 8)
DIMENSION, DIMENSION_SIZE = 2, 1


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    dtype: int
    elements: int
    shard: int
    offset: int
    size: int
    checksum: int


def is_index(file: Reader) -> bool:
    return file.size >= FOOTER_SIZE and file.at(file.size - len(MAGIC)).take(len(MAGIC)) == MAGIC


def read_index(file: Reader) -> tuple[int, list[Tensor]]:
    """The number of shards, and every tensor that has bytes in one."""
    if not is_index(file):
        raise BrokenError(f"{file.what} is {'cut short' if file.size else 'empty'}")
    rows = _rows(file)
    header = next(rows, None)
    if header is None or header[0]:
        raise BrokenError(f"{file.what} has no header")
    shards = protobuf.parse(header[1]).numbers.get(NUM_SHARDS, 0)
    tensors = []
    for key, value in rows:
        entry = protobuf.parse(value)
        if SLICES in entry.parts:  # a partitioned variable: each slice has a row of its own
            continue
        dtype, shard, offset, size, checksum = (
            entry.numbers.get(field, 0) for field in (DTYPE, SHARD, OFFSET, SIZE, CRC)
        )
        file.expect(shard < shards)
        name = key.decode(errors="replace")
        elements = _elements(entry.parts.get(SHAPE))
        tensors.append(Tensor(name, dtype, elements, shard, offset, size, checksum))
    return shards, tensors


def _elements(shape: Reader | None) -> int:
    count = 1
    while shape and shape.left:
        shape.expect(shape.varint() == DIMENSION << 3 | protobuf.DELIMITED)
        count *= protobuf.parse(shape.part(shape.varint())).numbers.get(DIMENSION_SIZE, 0)
        shape.expect(count < 1 << 64)
    return count


def _rows(file: Reader) -> Iterator[tuple[bytes, Reader]]:
    footer = file.at(file.size - FOOTER_SIZE)
    _block(file, footer)  # the meta block: unused, but it has a checksum
    unread = file.size
    for _, handle in _entries(_block(file, footer)):
        block = _block(file, handle)
        unread -= block.size
        file.expect(unread >= 0)  # else blocks overlap
        yield from _entries(block)


def _block(file: Reader, handle: Reader) -> Reader:
    offset, size = handle.varint(), handle.varint()
    stored = file.at(offset)
    data, compression = stored.take(size), stored.take(1)
    file.expect(masked_crc32c(data + compression) == stored.integer(4))
    if compression != b"\0":
        raise BrokenError(f"{file.what} is compressed, which cloudtrain can't check")
    return Reader.of(data, file.what)


def _entries(block: Reader) -> Iterator[tuple[bytes, Reader]]:
    restarts = block.at(block.size - 4).integer(4)
    body = block.part(block.size - 4 * (restarts + 1))
    key = b""
    while body.left:
        shared, own, size = body.varint(), body.varint(), body.varint()
        key = key[:shared] + body.take(own)
        body.expect(len(key) <= LONGEST_KEY)
        yield key, body.part(size)
