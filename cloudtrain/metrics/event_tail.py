"""Following the loss in one event file as it grows."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cloudtrain.metrics.budget import Budget
from cloudtrain.metrics.events import scalars
from cloudtrain.metrics.records import Records
from cloudtrain.metrics.tags import Rank, counts_epochs, loss_rank
from cloudtrain.metrics.trace import Pace, Trace
from cloudtrain.records.results import Progress

# A backlog is sampled at so many places, and only its last records are all read.
_SAMPLES = 60
_LAST_RECORDS = 2000
_LOSSES_PER_SAMPLE = 30


class EventTail:
    def __init__(self, path: str, since: float) -> None:
        self._path, self._since = path, since
        self._folder = Path(path).parent.name
        self._start_over()

    def _start_over(self) -> None:
        self.rank: Rank | None = None  # of the best loss in the file
        self.time = 0.0  # when that was last written
        self._tag, self._step = "", 0
        self._records, self._trace, self._pace = Records(), Trace(), Pace()
        self._size = self._stride = 0

    def reading(self) -> Progress:
        epochs = counts_epochs(self._tag)
        return replace(
            self._trace.reading(),
            step=self._step + epochs,
            unit="epoch" if epochs else "step",
            seconds_per_step=self._pace.seconds_per_step,
        )

    def advance(self, budget: Budget) -> None:
        """Raises OSError."""
        size = os.stat(self._path).st_size
        if size < self._size:
            self._start_over()
        self._size, records = size, self._records
        if size == records.offset:
            return
        with open(self._path, "rb", buffering=0) as file:
            while True:
                began = records.offset
                count = self._sample(records.read(file, size), budget)
                if not count:
                    self._stride = 0
                    return
                last_ones = size - (records.offset - began) * _LAST_RECORDS // count
                if records.offset < last_ones:
                    self._stride = max(self._stride, (size - records.offset) // _SAMPLES)
                    records.jump(min(records.offset + self._stride, last_ones))
                if not budget.left:
                    return

    def _sample(self, events: Iterator[bytes], budget: Budget) -> int:
        """Read on for a few losses. Returns how many records that took."""
        count = losses = 0
        for count, event in enumerate(islice(events, _LAST_RECORDS), 1):
            if b"oss" in event or b"OSS" in event:
                for tag, step, time, value in scalars(event):
                    losses += self._note(tag, step, time, value)
            slow = not 0 < len(event) < 1000 or count % 256 == 0
            if losses >= _LOSSES_PER_SAMPLE or (slow and not budget.left):
                break
        return count

    def _note(self, tag: str, step: int, time: float, value: float) -> bool:
        if tag != self._tag:
            rank = loss_rank(self._folder, tag[-200:])
            if time < self._since or not rank or (self.rank and self.rank <= rank):
                return time < self._since
            self.rank, self._tag, self._trace, self._pace = rank, tag, Trace(), Pace()
        self._step, self.time = step, time
        self._trace.add(step, value)
        self._pace.add(step, time)
        return True
