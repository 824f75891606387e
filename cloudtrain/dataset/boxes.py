"""Placing boxes on the upright photo, and deciding which are sound."""

from dataclasses import replace

from cloudtrain.dataset.images import Shape
from cloudtrain.dataset.model import BadInputError, Box, Corners, Photo, Problem, Size

# How far over the edge a box may be cut back: pixels or a share of the side, whichever is more.
_SLACK_PIXELS = 2
_SLACK_SHARE = 0.02


def drawn_unturned(photo: Photo, shape: Shape) -> bool | None:
    """Whether the boxes were drawn with EXIF rotation ignored; None if nothing tells.

    labelImg ignored it until September 2020, and has shown photos upright since.
    """
    width, height = shape.size
    if shape.orientation < 5 or width == height or photo.fractions:
        return None
    fits_upright, fits_stored = (
        all(_is_near(box.corners, size) for box in photo.boxes)
        for size in ((width, height), (height, width))
    )
    if fits_upright != fits_stored and photo.size in (None, (width, height), (height, width)):
        return fits_stored
    return (photo.size[0] > photo.size[1]) != (width > height) if photo.size else None


def place(photo: Photo, shape: Shape, usually_unturned: bool, problems: list[Problem]) -> list[Box]:
    """The sound boxes, as fractions of the upright photo."""
    unturned = drawn_unturned(photo, shape)
    if unturned is None and shape.orientation != 1:
        unturned = usually_unturned
        message = (
            f"{photo.image} has an EXIF rotation, and nothing tells if the labelling tool used "
            f"it. The boxes are read as drawn on the {'unturned' if unturned else 'upright'} photo."
        )
        problems.append(Problem(photo.annotation, None, message, "noted"))
    width, height = shape.size[::-1] if unturned and shape.orientation >= 5 else shape.size
    width, height = _drawn_on(photo, (width, height), shape, problems)
    boxes: dict[tuple[str, Corners], Box] = {}
    for box in photo.boxes:
        try:
            corners, repair = _fit(box, (width, height), photo.fractions)
        except BadInputError as error:
            problems.append(Problem(photo.annotation, box.line, f"{_name(box, photo)} {error}"))
            continue
        corners = _turn(corners, shape.orientation if unturned else 1)
        if (box.label, corners) in boxes:
            repair = "is there twice. One is kept."
        if repair:
            message = f"{_name(box, photo)} {repair}"
            problems.append(Problem(photo.annotation, box.line, message, "repaired"))
        boxes[box.label, corners] = replace(box, corners=corners)
    return list(boxes.values())


def _drawn_on(photo: Photo, actual: Size, shape: Shape, problems: list[Problem]) -> Size:
    stated = photo.size
    if not stated or stated == actual or (shape.orientation >= 5 and stated == actual[::-1]):
        return actual
    differs = f"{photo.image} is {actual[0]}x{actual[1]}, labelled at {stated[0]}x{stated[1]}"
    # Resizing rounds each side by up to a pixel.
    if abs(stated[0] * actual[1] - stated[1] * actual[0]) > max(*stated, *actual):
        raise BadInputError(f"{differs}. Put the original photo back, or label this one again.")
    problems.append(
        Problem(photo.annotation, None, f"{differs}. Its boxes are scaled.", "repaired")
    )
    return stated


def _fit(box: Box, size: Size, fractions: bool) -> tuple[Corners, str | None]:
    width, height = size
    left, top, right, bottom = box.corners
    if fractions:
        left, top, right, bottom = left * width, top * height, right * width, bottom * height
    repair = (
        "had its corners swapped. They are put in order." if left > right or top > bottom else None
    )
    (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
    if not _is_near((left, top, right, bottom), size):
        raise BadInputError(f"reaches outside the {width}x{height} photo. Draw it again.")
    # Less than this is the rounding of fractions.
    if max(-left, -top, right - width, bottom - height) > 0.1:
        repair = "is slightly over the edge. It is cut to fit."
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if min(right - left, bottom - top) < 0.99:
        raise BadInputError("is less than a pixel wide or high. Delete it, or draw it again.")
    return (left / width, top / height, right / width, bottom / height), repair


def _is_near(corners: Corners, size: Size) -> bool:
    for value, side in zip(corners, size * 2, strict=True):
        slack = max(_SLACK_PIXELS, side * _SLACK_SHARE)
        if not -slack <= value <= side + slack:
            return False
    return True


def _turn(corners: Corners, orientation: int) -> Corners:
    left, top, right, bottom = corners
    if orientation >= 5:
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom


def _name(box: Box, photo: Photo) -> str:
    corners = ", ".join(f"{value:g}" for value in box.corners)
    return f"the {box.label!r} box ({corners}) of {photo.image}"
