"""What every annotation format is read into, and what a conversion reports."""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

Size = tuple[int, int]
Corners = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass
class Problem:
    file: str
    line: int | None
    message: str
    # Whatever is skipped stops the conversion, unless the user allows it.
    action: Literal["skipped", "repaired", "noted"] = "skipped"

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


@dataclass
class Counts:
    images: int
    boxes: int


@dataclass
class Dataset:
    format: str
    labels: dict[str, int]
    train: Counts
    val: Counts
    files: list[str]
    problems: list[Problem]


class BadInputError(Exception):
    """One file, photo or box can't be used; the others may still be."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    def problem(self, file: str, line: int | None = None) -> Problem:
        return Problem(file, self.line or line, str(self))


@dataclass(slots=True)
class Box:
    label: str
    corners: Corners
    line: int | None = None
    crowd: bool = False
    difficult: bool = False


@dataclass(slots=True)
class Photo:
    image: str  # this and `annotation` are relative to the source folder
    annotation: str
    boxes: list[Box] = field(default_factory=list)
    size: Size | None = None  # as the annotation states it
    fractions: bool = False  # corners run from 0 to 1 instead of in pixels
    lost_boxes: bool = False  # so a photo that is left with none is no background


@dataclass
class Annotations:
    photos: list[Photo] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # if the format lists them
    problems: list[Problem] = field(default_factory=list)

    def add_each(self, paths: Iterable[str], add: Callable[[Self, str], None]) -> Self:
        """A bad file becomes a problem, and the others are still read."""
        for path in paths:
            try:
                add(self, path)
            except BadInputError as error:
                self.problems.append(error.problem(path))
        return self


def any_file(paths: Iterable[str], test: Callable[[str], object]) -> bool:
    """A bad file fails the test."""
    for path in paths:
        with contextlib.suppress(BadInputError):
            if test(path):
                return True
    return False


def number(value: object, what: str) -> float:
    try:
        result = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        found = "missing" if value in (None, "") else f"{value!r:.40}"
        raise BadInputError(f"{what} is {found}. Write a number, such as 12 or 0.5.")
    return result


def stated_size(width: object, height: object) -> Size | None:
    """None for a size that is missing or zero, as labelImg writes for a misnamed PNG."""
    try:
        size = round(number(width, "width")), round(number(height, "height"))
    except BadInputError:
        return None
    return size if min(size) > 0 else None
