"""Following the loss in the `metrics.csv` of Lightning's default logger as it grows."""

import contextlib
import csv
import os
from dataclasses import replace

from cloudtrain.metrics.budget import Budget
from cloudtrain.metrics.tags import Rank, loss_rank
from cloudtrain.metrics.trace import Pace, Trace
from cloudtrain.records.results import Progress

TABLE = "metrics.csv"
_LONGEST_ROW = 1 << 16
# A backlog is sampled at so many places, and only its last bytes are all read.
_SAMPLES = 60
_SAMPLE_BYTES = 16 << 10


class TableTail:
    def __init__(self, path: str) -> None:
        self._path = path
        self._start_over(b"")

    def _start_over(self, heading: bytes) -> None:
        self.rank: Rank | None = None  # of the best loss in the file
        self.time = 0.0  # when that was last written
        self._heading, self._offset = heading, len(heading)
        self._name, self._step = "", 0
        self._trace, self._pace = Trace(), Pace()

    def reading(self) -> Progress:
        pace = self._pace.seconds_per_step
        return replace(self._trace.reading(), step=self._step, seconds_per_step=pace)

    def advance(self, budget: Budget) -> None:
        """Raises OSError."""
        with open(self._path, "rb") as file:
            status, heading = os.fstat(file.fileno()), file.readline(_LONGEST_ROW)
            # The logger writes the file anew when a column is added.
            if heading != self._heading or status.st_size < self._offset:
                self._start_over(heading)
            names = _cells(heading)
            if "step" not in names:
                return
            stride = (status.st_size - self._offset) // _SAMPLES
            while self._offset < status.st_size:
                file.seek(self._offset)
                data = file.read(_SAMPLE_BYTES) + file.readline(_LONGEST_ROW)
                # The last row waits for its end: half of a number is another number.
                rows = data[: data.rfind(b"\n") + 1]
                for row in rows.splitlines():
                    self._note(dict(zip(names, _cells(row), strict=False)), status.st_mtime)
                self._offset += len(rows)
                if rows != data or not budget.left:
                    return
                if stride > _SAMPLE_BYTES and self._offset + 2 * stride < status.st_size:
                    file.seek(self._offset + stride)
                    self._offset += stride + len(file.readline(_LONGEST_ROW))
        if self.rank:
            self._pace.add(self._step, self.time)

    def _note(self, row: dict[str, str], time: float) -> None:
        for name, cell in row.items():
            rank = loss_rank("", name[-200:]) if cell else None
            if not rank or (name != self._name and self.rank and self.rank <= rank):
                continue
            with contextlib.suppress(ValueError, KeyError):
                step, loss = int(row["step"][:15]), float(cell)
                if name != self._name:
                    self.rank, self._name, self._trace = rank, name, Trace()
                self._step, self.time = step, time
                self._trace.add(step, loss)


def _cells(row: bytes) -> list[str]:
    return next(csv.reader([row.decode(errors="replace").strip()]), [])
