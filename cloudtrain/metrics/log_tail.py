"""Following the loss in a run's log as it grows."""

import time
from dataclasses import replace

from cloudtrain.metrics.budget import Budget
from cloudtrain.metrics.dialects import Detection, Logged, Plain
from cloudtrain.metrics.log_parser import LogParser
from cloudtrain.metrics.tags import Rank, loss_rank
from cloudtrain.metrics.trace import Pace, Trace
from cloudtrain.records.logs import LogFiles
from cloudtrain.records.results import Progress

_TAIL = 64 << 10
# A backlog is sampled at so many places at least, and only its last bytes are all read.
_SAMPLES = 60
_LAST_BYTES = 16 << 10
_SAMPLE_BYTES = 600
# The lines that later ones can't be understood without.
_HEADINGS = (b"Epoch ", b"Training to step", b"train_steps:", b"optimization steps")
_OPENING = 1 << 20  # all but the first are printed before the training


def last_logged_step(log: LogFiles) -> int | None:
    """Only from lines that name their step: a bar's count means little without its headings."""
    logged, start = Logged(lambda name, step, value: None), max(0, log.size() - _TAIL)
    parser = LogParser(logged, Detection(), Plain())
    if start:
        parser.skip()
    parser.feed(log.read(start).data)
    return logged.step


class LogTail:
    def __init__(self, log: LogFiles) -> None:
        self._log = log
        self._start_over()

    def _start_over(self) -> None:
        self.rank: Rank | None = None  # of the best loss in the log
        self._name = ""
        self._logged = Logged(self._note)
        self._parser = LogParser(self._logged)
        self._trace, self._pace = Trace(), Pace()
        self._offset = self._stride = self._count = 0

    @property
    def counts_batches(self) -> bool:
        return self._logged.counts_batches

    def reading(self) -> Progress:
        logged = self._logged
        return replace(
            self._trace.reading(),
            step=logged.step,
            total_steps=logged.total or None,
            seconds_per_step=logged.seconds_per_step or self._pace.seconds_per_step,
        )

    def advance(self, budget: Budget) -> None:
        size = self._log.size()
        if size < self._offset:
            self._start_over()
        self._stride = max(self._stride, (size - self._offset) // _SAMPLES, _LAST_BYTES)
        while self._offset < size:
            part = self._log.read(self._offset)
            if part.offset <= self._offset:
                return
            if part.offset - len(part.data) != self._offset:  # a stretch that was dropped
                self._parser.skip()
                self._offset = part.offset
                continue
            for start in range(0, len(part.data), self._stride):
                piece = part.data[start : start + self._stride]
                whole = max(0, min(len(piece), self._offset + len(piece) + _LAST_BYTES - size))
                self._skim(piece[: len(piece) - whole])
                self._parser.feed(piece[len(piece) - whole :])
                self._offset += len(piece)
                if self._offset < size and not budget.left:
                    return
        self._stride = 0
        if self._logged.step is not None:
            self._pace.add(self._logged.step, time.monotonic())

    def _skim(self, data: bytes) -> None:
        """Read only around the last heading of each kind, the last loss, and both ends."""
        if not data:
            return
        words = (*(_HEADINGS if self._offset < _OPENING else _HEADINGS[:1]), b"loss")
        places = {0, len(data), *(max(0, data.rfind(word)) for word in words)}
        done = 0
        for place in sorted(places):
            start, end = place - _SAMPLE_BYTES, place + _SAMPLE_BYTES
            if start > done:
                self._parser.skip()
            self._parser.feed(data[max(start, done) : end])
            done = end

    def _note(self, name: str, step: int | None, value: float) -> None:
        if name != self._name:
            rank = loss_rank("", name)
            if not rank or (self.rank and self.rank <= rank):
                return
            self.rank, self._name, self._trace = rank, name, Trace()
        self._count += 1
        self._trace.add(self._count if step is None else step, value)
