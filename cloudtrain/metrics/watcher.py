"""One reading from a running job's event files and log."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from cloudtrain.metrics.budget import Budget
from cloudtrain.metrics.event_tail import EventTail
from cloudtrain.metrics.finding import Finder
from cloudtrain.metrics.log_tail import LogTail
from cloudtrain.metrics.table_tail import TABLE, TableTail
from cloudtrain.records.logs import LogFiles
from cloudtrain.records.results import Progress

_MOST_FILES = 64
_CLOCK_SLACK = 2  # some file systems round times down


class Watcher:
    def __init__(self, output_dir: Path, log: LogFiles, since: float) -> None:
        self._since = since
        self._finder = Finder(output_dir)
        self._log = LogTail(log)
        self._files: dict[str, EventTail | TableTail] = {}

    def poll(self, cpu_seconds: float) -> Progress:
        """Read what is new. Whatever the job has written, this must not disturb its supervisor."""
        budget = Budget(cpu_seconds)
        with contextlib.suppress(Exception):
            self._find(cpu_seconds / 5)
        with contextlib.suppress(Exception):
            self._log.advance(Budget(budget.left / 2 if self._files else budget.left))
        for path, file in list(self._files.items()):
            # To the back of the queue, so that each gets its turn.
            del self._files[path]
            with contextlib.suppress(Exception):
                file.advance(budget)
                self._files[path] = file
            if not budget.left:
                break
        return self._choose()

    def _find(self, cpu_seconds: float) -> None:
        written = {}
        for path in {*self._files, *self._finder.find(cpu_seconds)}:
            with contextlib.suppress(OSError):
                written[path] = os.stat(path).st_mtime
        recent = [path for path in written if written[path] >= self._since - _CLOCK_SLACK]
        newest = sorted(recent, key=written.__getitem__, reverse=True)[:_MOST_FILES]
        known = {path: file for path, file in self._files.items() if path in newest}
        self._files = {
            **{path: self._follow(path) for path in newest if path not in known},
            **known,
        }

    def _follow(self, path: str) -> EventTail | TableTail:
        return TableTail(path) if Path(path).name == TABLE else EventTail(path, self._since)

    def _choose(self) -> Progress:
        logged = self._log.reading()
        files = [file for file in self._files.values() if file.rank]
        if not files:
            return _checked(logged)
        best = min(files, key=lambda file: (file.rank, -file.time))
        events = best.reading()
        if events.unit == "epoch":
            return events if logged.step is None else _checked(logged)
        if self._log.counts_batches:
            return events
        if self._log.rank and not self._log.rank.held_out and logged.step is not None:
            # Writers hold events back for minutes, and some scripts file them under the epoch.
            behind = (events.step or 0) < logged.step
            if behind or (best.rank and best.rank.held_out):
                return _checked(logged)
        agree = (logged.step or 0) <= (events.step or 0)
        return _checked(replace(events, total_steps=logged.total_steps if agree else None))


def _checked(reading: Progress) -> Progress:
    """A total that the step has passed counts something else."""
    passed = (reading.step or 0) > (reading.total_steps or 0)
    return replace(reading, total_steps=None) if passed else reading
