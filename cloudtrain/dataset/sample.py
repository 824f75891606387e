"""Drawn photos with Pascal VOC files, easy enough for a tiny detector to learn in minutes."""

import io
import random
from pathlib import Path

from PIL import Image, ImageDraw

from cloudtrain.errors import UsageError

_SIDE = 128
_MARGIN = 3

_ANNOTATION = """\
<annotation>
\t<folder>photos</folder>
\t<filename>{name}</filename>
\t<size>
\t\t<width>{side}</width>
\t\t<height>{side}</height>
\t\t<depth>3</depth>
\t</size>
\t<segmented>0</segmented>
{objects}</annotation>
"""
_OBJECT = """\
\t<object>
\t\t<name>{}</name>
\t\t<pose>Unspecified</pose>
\t\t<truncated>0</truncated>
\t\t<difficult>0</difficult>
\t\t<bndbox>
\t\t\t<xmin>{}</xmin>
\t\t\t<ymin>{}</ymin>
\t\t\t<xmax>{}</xmax>
\t\t\t<ymax>{}</ymax>
\t\t</bndbox>
\t</object>
"""


def write_sample_photos(folder: Path, count: int = 320, seed: int = 0) -> None:
    """Draw warm circles and cool squares as `shapes-0000.jpg` and `.xml`, and so on."""
    chance = random.Random(seed)
    files = {}
    for index in range(count):
        file = folder / f"shapes-{index:04}.jpg"
        files[file], objects = _draw(chance)
        annotation = _ANNOTATION.format(name=file.name, side=_SIDE, objects=objects)
        files[file.with_suffix(".xml")] = annotation.encode()
    for file, data in files.items():
        if file.exists() and file.read_bytes() != data:
            raise UsageError(f"{file} exists already. Move it away, or use another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, data in files.items():
        file.write_bytes(data)


def _draw(chance: random.Random) -> tuple[bytes, str]:
    grey = chance.randint(60, 150)
    blotches = bytes(grey + chance.randint(-14, 14) for _ in range(4 * 4 * 3))
    image = Image.frombytes("RGB", (4, 4), blotches).resize((_SIDE, _SIDE))
    pen, objects = ImageDraw.Draw(image), ""
    for left, top, side in _places(chance):
        strong, middle, weak = (
            chance.randint(210, 255),
            chance.randint(30, 170),
            chance.randint(0, 40),
        )
        pixels = left, top, left + side - 1, top + side - 1
        label = chance.choice(("circle", "square"))
        if label == "circle":
            pen.ellipse(pixels, (strong, middle, weak))
        else:
            pen.rectangle(pixels, (weak, middle, strong))
        objects += _OBJECT.format(label, left, top, left + side, top + side)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue(), objects


def _places(chance: random.Random) -> list[tuple[int, int, int]]:
    """Left, top and side of one shape, or of two in opposite halves."""

    def within(side: int, start: int = 0, end: int = _SIDE) -> int:
        return chance.randint(start + _MARGIN, end - _MARGIN - side)

    if chance.random() < 0.6:
        side = chance.randint(44, 76)
        return [(within(side), within(side), side)]
    places, stacked = [], chance.random() < 0.5
    for start in (0, _SIDE // 2):
        side = chance.randint(40, 54)
        along, across = within(side, start, start + _SIDE // 2), within(side)
        places.append((across, along, side) if stacked else (along, across, side))
    return places
