"""Writing the job's output to its log: secrets masked, size bounded."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable

from cloudtrain.basics.masking import Masker
from cloudtrain.records.logs import LogFiles

_FILE_SIZE = 64 << 20
# Besides the first, which says how the run began.
_FILES_KEPT = 3
_DRAIN_SECONDS = 5
_TRICKLE, _GATHER_SECONDS = 8 << 10, 0.05


class Scribe:
    def __init__(self, log: LogFiles, secrets: Iterable[str]) -> None:
        self._log = log
        self._masker = Masker(secrets)
        # Takes the job's output, and whether it is the last.
        self.mark: Callable[[bytes, bool], bytes] = lambda data, final: data
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._start = max(log.starts(), default=0)
        self._output, self.input = os.pipe()
        self._reader = threading.Thread(target=self._copy, daemon=True)
        self._reader.start()

    def note(self, text: str) -> None:
        self.write(f"[cloudtrain] {text}\n".encode(errors="replace"))

    def close(self) -> None:
        """Once the job's processes are gone, take down the last that they wrote."""
        self._closing.set()
        os.close(self.input)
        self._reader.join(_DRAIN_SECONDS)

    def _copy(self) -> None:
        burst = 0.0
        while data := os.read(self._output, 1 << 16):
            self.write(self.mark(self._masker.feed(data), False))
            if len(data) > _TRICKLE:
                burst = time.monotonic()
            elif time.monotonic() - burst > 1:
                # Waking for every line would cost more than all else that the agent does.
                self._closing.wait(_GATHER_SECONDS)
        self.write(self.mark(self._masker.flush(), True))

    def write(self, data: bytes) -> None:
        if not data:
            return
        # On a full disk, lines are lost rather than the job.
        with self._lock, contextlib.suppress(OSError):
            with self._log.file(self._start).open("ab") as file:
                file.write(data)
                size = file.tell()
            if size >= _FILE_SIZE:
                self._start += size
                self._log.file(self._start).touch()
                for start in self._log.starts()[1:-_FILES_KEPT]:
                    self._log.file(start).unlink()
