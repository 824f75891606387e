"""Writing the job's output to its log: secrets masked, size bounded."""

import contextlib
import os
import threading
from collections.abc import Iterable

from cloudtrain.logs import LogFiles
from cloudtrain.masking import Masker

_FILE_SIZE = 64 << 20
# Besides the first, which says how the run began.
_FILES_KEPT = 3
_DRAIN_SECONDS = 5


class Scribe:
    def __init__(self, log: LogFiles, secrets: Iterable[str]) -> None:
        self._log = log
        self._masker = Masker(secrets)
        self._lock = threading.Lock()
        self._start = max(log.starts(), default=0)
        self._output, self.input = os.pipe()
        self._reader = threading.Thread(target=self._copy, daemon=True)
        self._reader.start()

    def note(self, text: str) -> None:
        self._write(f"[cloudtrain] {text}\n".encode(errors="replace"))

    def close(self) -> None:
        """Once the job's processes are gone, take down the last that they wrote."""
        os.close(self.input)
        self._reader.join(_DRAIN_SECONDS)

    def _copy(self) -> None:
        while data := os.read(self._output, 1 << 16):
            self._write(self._masker.feed(data))
        self._write(self._masker.flush())

    def _write(self, data: bytes) -> None:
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
