"""One photo as a tf.train.Example in TFRecord framing, written without TensorFlow."""

import hashlib
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

from cloudtrain.checkpoints.crc import masked_crc32c
from cloudtrain.dataset.model import Photo, Size
from cloudtrain.detection.label_map import Label

# The first feature of each record, by which a shard is known as ours to replace.
_SIGNATURE = "cloudtrain/dataset"


def is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return _SIGNATURE.encode() in stream.read(64)


def record(
    photo: Photo, jpeg: bytes, size: Size, number: int, labels: Mapping[str, Label]
) -> bytes:
    """`photo` has its boxes as fractions. Evaluation tells photos apart by `number`."""
    width, height = size
    boxes = photo.boxes
    corners = [box.corners for box in boxes]
    features = {
        _SIGNATURE: _integers([1]),
        "image/filename": _texts([photo.image]),
        "image/source_id": _texts([str(number)]),
        "image/key/sha256": _texts([hashlib.sha256(jpeg).hexdigest()]),
        "image/format": _texts(["jpeg"]),
        "image/width": _integers([width]),
        "image/height": _integers([height]),
        **{
            f"image/object/bbox/{name}": _floats([each[index] for each in corners])
            for index, name in enumerate(("xmin", "ymin", "xmax", "ymax"))
        },
        "image/object/class/text": _texts(labels[box.label].name for box in boxes),
        "image/object/class/label": _integers(labels[box.label].id for box in boxes),
        "image/object/area": _floats(
            [
                (right - left) * width * (bottom - top) * height
                for left, top, right, bottom in corners
            ]
        ),
        "image/object/difficult": _integers(box.difficult for box in boxes),
        "image/object/is_crowd": _integers(box.crowd for box in boxes),
        # Only evaluation reads is_crowd; the weight keeps a crowd out of the loss.
        "image/object/weight": _floats([0 if box.crowd else 1 for box in boxes]),
        "image/encoded": _field(1, _field(1, jpeg)),
    }
    entries = (
        _field(1, _field(1, key.encode()) + _field(2, value)) for key, value in features.items()
    )
    example = _field(1, b"".join(entries))
    length = struct.pack("<Q", len(example))
    return b"".join((length, _checksum(length), example, _checksum(example)))


def _texts(values: Iterable[str]) -> bytes:
    return _field(1, b"".join(_field(1, value.encode(errors="replace")) for value in values))


def _floats(values: list[float]) -> bytes:
    return _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)) if values else b"")


def _integers(values: Iterable[int]) -> bytes:
    packed = b"".join(map(_varint, values))
    return _field(3, _field(1, packed) if packed else b"")


def _field(number: int, payload: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", masked_crc32c(data))
