"""The protocol buffer wire format, one level deep."""

from dataclasses import dataclass, field

from cloudtrain.checkpoints.binary import Reader

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


@dataclass
class Message:
    """Each field's last value, by field number. Strings and inner messages stay unread."""

    numbers: dict[int, int] = field(default_factory=dict)
    parts: dict[int, Reader] = field(default_factory=dict)


def parse(reader: Reader) -> Message:
    message = Message()
    while reader.left:
        number, kind = divmod(reader.varint(), 8)
        reader.expect(number and kind in (VARINT, FIXED64, DELIMITED, FIXED32))
        if kind == DELIMITED:
            message.parts[number] = reader.part(reader.varint())
        elif kind == VARINT:
            message.numbers[number] = reader.varint()
        else:
            message.numbers[number] = reader.integer(8 if kind == FIXED64 else 4)
    return message
