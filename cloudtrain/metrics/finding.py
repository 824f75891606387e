"""Finding event files and tables of losses among whatever else a job writes."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cloudtrain.metrics.budget import Budget
from cloudtrain.metrics.table_tail import TABLE
from cloudtrain.records import outputs

_DEEPEST = 12
_GLANCE_FOLDERS, _GLANCE_ENTRIES = 40, 100
# A full search is followed by a rest this many times as long.
_REST = 500


def is_event_file(entry: os.DirEntry[str]) -> bool:
    return ".tfevents." in entry.name and entry.is_file()


def _may_hold_losses(entry: os.DirEntry[str]) -> bool:
    return is_event_file(entry) or (entry.name == TABLE and entry.is_file())


def walk(folder: str | Path, depth: int = 0) -> Iterator[os.DirEntry[str]]:
    """Every entry, one at a time, so that a caller can pause inside a huge folder."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if depth < _DEEPEST and _may_enter(entry):
                yield from walk(entry.path, depth + 1)


def _may_enter(entry: os.DirEntry[str]) -> bool:
    return entry.name != outputs.OWN and entry.is_dir(follow_symlinks=False)


class Finder:
    """A glance at the top folders each time, and a full search in instalments."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._search = walk(folder)
        self._cost = 0.0
        self._rest_until = 0.0

    def find(self, cpu_seconds: float) -> Iterator[str]:
        yield from self._glance()
        if time.monotonic() < self._rest_until:
            return
        budget = Budget(cpu_seconds)
        while entries := list(islice(self._search, 100)):
            yield from (entry.path for entry in entries if _may_hold_losses(entry))
            if not budget.left:
                self._cost += budget.used
                return
        self._rest_until = time.monotonic() + (self._cost + budget.used) * _REST
        self._search, self._cost = walk(self._folder), 0.0

    def _glance(self) -> Iterator[str]:
        folders = deque([str(self._folder)])
        for _ in range(_GLANCE_FOLDERS):
            if not folders:
                return
            with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
                for entry in islice(entries, _GLANCE_ENTRIES):
                    if _may_hold_losses(entry):
                        yield entry.path
                    elif _may_enter(entry):
                        folders.append(entry.path)
