"""Talking to the user. Messages go to stderr, and stay plain text whatever they hold."""

import codecs
import contextlib
import getpass
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO, TypeVar

from cloudtrain.basics.bars import BarThinner
from cloudtrain.basics.words import duration_text, size_text, wrapped
from cloudtrain.errors import CloudtrainError, UsageError

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

T = TypeVar("T")

_PLAIN_PROGRESS_EVERY = 10


class Console:
    def __init__(self, *, quiet: bool = False, log_to: TextIO | None = None) -> None:
        self._quiet = quiet
        self._log_to = log_to
        self._live: Progress | None = None
        self._turn = threading.RLock()
        self._thread = threading.local()
        self._bars = BarThinner()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    @property
    def interactive(self) -> bool:
        return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))

    @contextlib.contextmanager
    def meanwhile(
        self, what: str, works: Sequence[Callable[[], T]], marks: Sequence[str] = ()
    ) -> Iterator[list[T]]:
        """Do each in a thread, and wait at the context's end. Then the list holds the results.

        Such a thread animates nothing, and its lines start with its mark.
        """

        from concurrent.futures import ThreadPoolExecutor, wait

        def do(work: Callable[[], T], mark: str) -> T:
            self._thread.mark, self._thread.rest = mark, b""
            return work()

        results: list[T] = []
        pool, marks = ThreadPoolExecutor(len(works) or 1), marks or [self._mark or ""] * len(works)
        try:
            futures = [pool.submit(do, *each) for each in zip(works, marks, strict=True)]
            yield results
            if not all(future.done() for future in futures):
                with self.working(what, announce=False):
                    wait(futures)
        finally:
            # After an error or Ctrl-C, they end as their connections close.
            pool.shutdown(wait=False)
        results += [future.result() for future in futures]

    def say(self, text: str) -> None:
        self._say((self._mark or "") + text)

    def _say(self, text: str) -> None:
        if not self._quiet:
            with self._paused():
                print(
                    wrapped(text, stream=sys.stderr),
                    file=sys.stderr,
                    flush=True,
                )

    def log(self, data: bytes) -> None:
        """Pass on a command's output, in parts that may end inside a character."""
        if self._mark is not None:
            *lines, self._thread.rest = (self._thread.rest + data).split(b"\n")
            for line in lines:
                self.say(line.decode(errors="replace").rstrip().rpartition("\r")[2])
            return
        stream, text = self._log_to or sys.stdout, self._decoder.decode(data)
        if not self._quiet:
            print(
                text if stream.isatty() else self._bars.feed(text), end="", file=stream, flush=True
            )

    def end_log(self) -> None:
        if self._mark is not None:
            self.log(b"\n" if self._thread.rest else b"")
        elif rest := self._bars.flush():
            print(rest, end="", file=self._log_to or sys.stdout, flush=True)

    def confirm(self, question: str, *, yes: bool) -> None:
        if yes:
            return
        if not self.interactive:
            raise UsageError(f"{question} There is no terminal to answer in: add --yes to agree.")
        with self._paused():
            print(
                wrapped(f"{question} [y/N]", stream=sys.stderr),
                end=" ",
                file=sys.stderr,
                flush=True,
            )
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise CloudtrainError("Cancelled; nothing was changed.")

    def ask_secret(self, prompt: str) -> str | None:
        if not self.interactive:
            return None
        with self._paused(), contextlib.suppress(EOFError):
            return getpass.getpass(f"{prompt}: ")
        return None

    @contextlib.contextmanager
    def working(self, what: str, *, announce: bool = True) -> Iterator[None]:
        """A spinner in a terminal; without one, or afterwards, a line if `announce`."""
        if not self._animates():
            if announce:
                self.say(f"{what} ...")
            yield
            return
        from rich import progress

        began = time.monotonic()
        with self._showing(what, None, progress.SpinnerColumn(), progress.TimeElapsedColumn()):
            yield
        if announce:
            self.say(f"{what} ({duration_text(time.monotonic() - began)})")

    @contextlib.contextmanager
    def transferring(self, what: str, total: int) -> Iterator[Callable[[int], None]]:
        if not self._animates():
            yield self._plain_progress(what, total)
            return
        from rich import progress

        columns = (
            progress.BarColumn(20),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
        )
        with self._showing(what, total, *columns) as bar:
            yield lambda size: bar.advance(bar.task_ids[0], size)

    @property
    def _mark(self) -> str | None:
        return getattr(self._thread, "mark", None)

    def _animates(self) -> bool:
        return self._mark is None and not self._quiet and sys.stderr.isatty()

    def _plain_progress(self, what: str, total: int) -> Callable[[int], None]:
        done, shown, lock = 0, time.monotonic(), threading.Lock()
        mark = self._mark or ""

        def advance(size: int) -> None:
            nonlocal done, shown
            with lock:
                done += size
                if time.monotonic() - shown > _PLAIN_PROGRESS_EVERY:
                    shown = time.monotonic()
                    self._say(f"{mark}{what}: {size_text(done)} of {size_text(total)}")

        return advance

    @contextlib.contextmanager
    def _showing(
        self, what: str, total: int | None, *columns: "ProgressColumn"
    ) -> Iterator["Progress"]:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            *columns,
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task(what, total=total)
        with self._hidden(), bar:
            self._live = bar
            try:
                yield bar
            finally:
                self._live = None

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """For one thread at a time."""
        with self._turn, self._hidden():
            yield

    @contextlib.contextmanager
    def _hidden(self) -> Iterator[None]:
        live, self._live = self._live, None
        if live:
            live.stop()
        try:
            yield
        finally:
            self._live = live
            if live:
                live.start()
