"""Reads a photo, and shows what a model found in it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .errors import UserError

MIN_SCORE = 0.3
MIN_SIDE = 512  # a smaller photo is drawn enlarged, to leave room for the captions
COLOURS = ("#00e676", "#ffea00", "#40c4ff", "#ff80ab", "#ffab40", "#b388ff")


class Found(NamedTuple):
    boxes: Any  # top, left, bottom, right, as fractions
    classes: Any  # from 0
    scores: Any


def read(path: Path) -> Any:
    """Upright and in RGB."""
    try:
        with Image.open(path) as file:
            photo: Any = ImageOps.exif_transpose(file)
            if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                photo = photo.convert("I").point(lambda value: value * (1 / 256))
            return photo.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"Can't read the photo: {error}\nGive a JPEG or PNG file.") from error


def report(photo: Any, found: Found, labels: list[str], folder: Path) -> None:
    ranked = sorted(range(len(found.scores)), key=lambda number: -found.scores[number])
    detections: list[dict[str, Any]] = [
        {
            "label": labels[int(found.classes[number])],
            "score": round(float(found.scores[number]), 4),
            "box": _pixels(found.boxes[number], *photo.size),
        }
        for number in ranked
        if found.scores[number] >= MIN_SCORE
    ]
    text = json.dumps(detections, ensure_ascii=False, indent=2)
    (folder / "detections.json").write_text(text + "\n", encoding="utf-8")
    _draw(photo, detections, labels).save(folder / "detections.png")
    for detection in detections:
        print("{label} {score:.0%} at {box}".format(**detection))
    if not detections:
        print(f"Nothing in the photo scores {MIN_SCORE:.0%} or more")


def _pixels(box: Any, width: int, height: int) -> list[int]:
    top, left, bottom, right = (min(max(float(side), 0), 1) for side in box)
    return [round(left * width), round(top * height), round(right * width), round(bottom * height)]


def _draw(photo: Any, detections: list[dict[str, Any]], labels: list[str]) -> Any:
    zoom = max(MIN_SIDE // max(photo.size), 1)
    canvas = photo.resize((photo.width * zoom, photo.height * zoom))
    pen, size = ImageDraw.Draw(canvas), max(canvas.size) // 32
    for detection in reversed(detections):  # the best on top
        number = labels.index(detection["label"])
        colour = COLOURS[number % len(COLOURS)]
        box = [side * zoom for side in detection["box"]]
        pen.rectangle(box, outline=colour, width=max(size // 6, 1))

        file = _font_for(detection["label"])
        name = detection["label"] if file else f"[class {number + 1}]"
        font = ImageFont.truetype(file or _font_for(name), size)
        caption = f" {name} {detection['score']:.0%} "
        width, height = pen.textlength(caption, font), size * 1.25
        left, top = max(min(box[0], canvas.width - width), 0), max(box[1] - height, 0)
        pen.rectangle([left, top, left + width, top + height], fill=colour)
        pen.text((left, top), caption, fill="black", font=font)
    return canvas


def _font_for(text: str) -> Any:
    """A font file with all these characters. Many servers have none for Chinese."""
    installed = sorted(font.fname for font in font_manager.fontManager.ttflist)
    for file in [font_manager.findfont("DejaVu Sans"), *installed]:
        has = font_manager.get_font(file).get_char_index
        # Matplotlib's font of last resort has a placeholder for every character.
        if "LastResort" not in file and all(has(ord(character)) for character in text):
            return file
    return None
