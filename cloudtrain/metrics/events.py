"""The scalars in a TensorBoard event.

`checkpoints.protobuf` keeps one value for each field, and is too slow for a million events.
"""

import re
import struct
from collections.abc import Iterator

Scalar = tuple[str, int, float, float]  # tag, step, time and value

_FLOAT, _DOUBLE = struct.Struct("<f"), struct.Struct("<d")
# By TensorFlow's number for the type: float, double, int32, int64 and half.
_PACKING = {1: "<f", 2: "<d", 3: "<i", 9: "<q", 19: "<e"}
_LAST_STEP = 1 << 62
# Nearly every event is a time, a step and one short tag, then a float in one of two forms.
_USUAL = re.compile(
    rb"\x09.{8}\x10([\x80-\xff]{0,7}[\0-\x7f])\x2a[\0-\x7f]\n([\0-\x7f])\n(.)", re.S
)
_SIMPLE, _TENSOR = b"\x15", b"\x42\x0a\x08\x01\x12\x00\x22\x04"


def scalars(event: bytes) -> list[Scalar]:
    """Nothing for an event of another kind, or a damaged one."""
    try:
        return _usual(event) or list(_any(event))
    except (IndexError, ValueError, struct.error):
        return []


def _usual(event: bytes) -> list[Scalar] | None:
    match = _USUAL.match(event)
    if not match or match.end(2) + match[2][0] != len(event):
        return None
    end = match.end() + match[3][0]
    form = _SIMPLE if event.startswith(_SIMPLE, end) else _TENSOR
    if not event.startswith(form, end):
        return None
    tag, step = event[match.end() : end].decode(errors="replace"), _varint(match[1], 0)[0]
    value = _FLOAT.unpack_from(event, end + len(form))[0]
    return [(tag, step, _DOUBLE.unpack_from(event, 1)[0], value)]


def _any(event: bytes) -> Iterator[Scalar]:
    outer = dict(_fields(event))
    step, time = _varint(outer.get(2, b"\0"), 0)[0], _DOUBLE.unpack(outer.get(1, bytes(8)))[0]
    for number, entry in _fields(outer.get(5, b"") if step < _LAST_STEP else b""):
        fields = dict(_fields(entry)) if number == 1 else {}
        value = _FLOAT.unpack(fields[2])[0] if 2 in fields else _lone_number(fields.get(8, b""))
        if value is not None:
            yield fields.get(1, b"").decode(errors="replace"), step, time, value


def _lone_number(tensor: bytes) -> float | None:
    fields = dict(_fields(tensor))
    packing = _PACKING.get(_varint(fields.get(1, b"\0"), 0)[0])
    data = fields.get(4) or fields.get(5) or fields.get(6) or b""
    if fields.get(2) or not packing or len(data) != struct.calcsize(packing):  # 2 is the shape
        return None
    return float(struct.unpack(packing, data)[0])


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(message):
        key, start = _varint(message, at)
        if key & 7 == 2:
            length, start = _varint(message, start)
            at = start + length
        elif key & 7 == 0:
            at = _varint(message, start)[1]
        else:
            at = start + (8 if key & 7 == 1 else 4)
        if at > len(message) or key < 8 or key & 7 not in (0, 1, 2, 5):
            raise ValueError("damaged")
        yield key >> 3, message[start:at]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        value |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return value, at
    raise ValueError("damaged")
