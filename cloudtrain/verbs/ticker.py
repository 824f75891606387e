"""The job's progress and warnings, between the lines of its log."""

import contextlib
import sys
import time

from cloudtrain.client.link import Link
from cloudtrain.errors import UnreachableError
from cloudtrain.verbs import limit
from cloudtrain.verbs.status import outlook_of
from cloudtrain.wording import outlook

_ASK_EVERY = 5


class Ticker:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._every = 30 if sys.stderr.isatty() else 300
        self._asked = time.monotonic()
        self._shown = -float("inf")
        self._warned: set[str] = set()
        self._in_a_line = False

    def tick(self, logged: bytes) -> None:
        """`logged` is what was shown of the log since the last tick."""
        link, now = self._link, time.monotonic()
        self._in_a_line = not logged.endswith(b"\n") if logged else self._in_a_line
        if now - self._asked < _ASK_EVERY:
            return
        self._asked = now
        # The log's next read meets the same trouble, and deals with it.
        with contextlib.suppress(UnreachableError):
            spend, _ = limit.spend(link, reachable=True)
            progress, warnings = outlook_of(link, spend, running=True)
            lines = [
                f"Warning: {text}" for kind, text in warnings.items() if kind not in self._warned
            ]
            self._warned |= warnings.keys()
            if progress and progress.step is not None and now - self._shown >= self._every:
                lines[:0] = outlook.lines(progress, spend.currency if spend else None)
                self._shown = now
            for text in lines:
                link.console.say("\n" * self._in_a_line + f"[cloudtrain] {text}")
                self._in_a_line = False
