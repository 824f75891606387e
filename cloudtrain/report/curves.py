"""Series of any length in bounded memory. Thinning keeps each stretch's highest and lowest."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter

Point = tuple[float, float, float]  # step, value and time

COLUMNS = 500
_HELD = 4 * COLUMNS
_MOST_STRETCHES = 20
_MOST_PLOTS = 400
_MOST_CURVES = 6
_LARGEST = 1e100  # so that no arithmetic on an axis overflows
_STEP, _VALUE = itemgetter(0), itemgetter(1)


def thinned(points: list[Point], columns: int) -> list[Point]:
    points = sorted(points, key=_STEP)
    if len(points) <= 2 * columns:
        return points
    steps, last = list(map(_STEP, points)), len(points) - 1
    first, span = steps[0], steps[-1] - steps[0]
    ends = [bisect_left(steps, first + span * at / columns, 1, last) for at in range(1, columns)]
    kept = [points[0]]
    for start, end in pairwise([1, *ends, last]):
        part = points[start:end]
        kept += part if end - start < 3 else sorted([min(part, key=_VALUE), max(part, key=_VALUE)])
    return [*kept, points[-1]]


class Curve:
    """It has several stretches where a job went back to an earlier step."""

    def __init__(self) -> None:
        self.stretches: list[list[Point]] = [[]]
        self.last = math.nan
        self.broke_at: float | None = None  # the first step at which it was no number

    def add(self, step: float, value: float, time: float = 0) -> None:
        self.last, points = value, self.stretches[-1]
        if not -_LARGEST < value < _LARGEST:
            self.broke_at = step if self.broke_at is None else self.broke_at
            return
        if points and step < points[-1][0] and len(self.stretches) < _MOST_STRETCHES:
            points[:] = thinned(points, COLUMNS)
            self.stretches.append(points := [])
        points.append((step, value, time))
        if len(points) > _HELD:
            points[:] = thinned(points, COLUMNS)

    @property
    def points(self) -> list[Point]:
        return [point for stretch in self.stretches for point in stretch]


@dataclass
class Plot:
    title: str
    unit: str  # of its horizontal axis
    curves: dict[str, Curve] = field(default_factory=dict)


@dataclass
class Plots:
    all: dict[tuple[str, str], Plot] = field(default_factory=dict)
    overflowed: bool = False

    def curve(self, title: str, unit: str, label: str, *, vital: bool) -> Curve | None:
        """None once there are too many. A `vital` one may use a reserve."""
        if (title, unit) not in self.all and len(self.all) < _MOST_PLOTS + 20 * vital:
            self.all[title, unit] = Plot(title, unit)
        plot = self.all.get((title, unit))
        if plot and (label in plot.curves or len(plot.curves) < _MOST_CURVES):
            return plot.curves.setdefault(label, Curve())
        self.overflowed = True
        return None
