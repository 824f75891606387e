"""A loss over a whole run, in a few hundred numbers."""

import math
from bisect import bisect_left
from collections import deque

from cloudtrain.records.results import Progress

_SHOWN = 40
_KEPT = 400
_RECENT = 8


class Trace:
    def __init__(self) -> None:
        self.loss: float | None = None
        self._points: list[tuple[int, float]] = []

    def add(self, step: int, loss: float) -> None:
        self.loss = loss
        while self._points and self._points[-1][0] >= step:  # the job went back
            self._points.pop()
        if math.isfinite(loss):
            self._points.append((step, loss))
        if len(self._points) > _KEPT:
            self._points = self._spread(_KEPT // 2)

    def reading(self) -> Progress:
        finite = self.loss is None or math.isfinite(self.loss)
        losses = [loss for _, loss in self._spread(_SHOWN)]
        return Progress(loss=self.loss if finite else None, loss_is_nan=not finite, losses=losses)

    def _spread(self, count: int) -> list[tuple[int, float]]:
        """Evenly by step, since a backlog is read more thinly than the rest."""
        if len(self._points) <= count:
            return self._points
        first, last = self._points[0][0], self._points[-1][0]
        steps = (first + (last - first) * at // (count - 1) for at in range(count))
        chosen = {bisect_left(self._points, (step, -math.inf)) for step in steps}
        return [self._points[at] for at in sorted(chosen)]


class Pace:
    """Seconds per step, over the last few sightings that are some time apart."""

    def __init__(self) -> None:
        self._seen: deque[tuple[int, float]] = deque(maxlen=_RECENT)
        self._last: tuple[int, float] | None = None

    def add(self, step: int, time: float) -> None:
        if self._last and step == self._last[0]:
            return
        if self._last and (step < self._last[0] or time < self._last[1]):
            self._seen.clear()
        self._last = step, time
        if not self._seen or time - self._seen[-1][1] >= 2:
            self._seen.append(self._last)

    @property
    def seconds_per_step(self) -> float | None:
        if not self._last or self._last[0] == self._seen[0][0]:
            return None
        seconds = (self._last[1] - self._seen[0][1]) / (self._last[0] - self._seen[0][0])
        return seconds if 0 < seconds < math.inf else None
