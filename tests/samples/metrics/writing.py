"""Event files of any length, in the bytes that TensorFlow 2 writes."""

import struct

from cloudtrain.checkpoints.crc import masked_crc32c


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, data):
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def framed(data):
    length = struct.pack("<Q", len(data))
    return (
        length
        + struct.pack("<I", masked_crc32c(length))
        + data
        + struct.pack("<I", masked_crc32c(data))
    )


def scalar(tag, step, value, time):
    tensor = b"\x08\x01" + field(2, b"") + field(4, struct.pack("<f", value))
    entry = field(1, tag.encode()) + field(8, tensor) + field(9, field(1, field(1, b"scalars")))
    head = b"\x09" + struct.pack("<d", time) + (b"\x10" + varint(step) if step else b"")
    return framed(head + field(5, field(1, entry)))
