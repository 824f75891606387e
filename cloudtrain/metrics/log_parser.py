"""Cutting a log into lines, as a terminal would show them, for each dialect to read."""

import re

from cloudtrain.metrics.dialects import Detection, Keras, Lightning, Plain, Progress, Trainer

_LINE = re.compile(rb"([^\r\n\x08]*)(\r*\n|[\r\x08]+)")
_FIRST_NODE, _ANY_NODE = b"[node 0] ", re.compile(rb"\[node \d+\] ")
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST = 4000


class LogParser:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._plain, self._detection = Plain(), Detection()
        self._keras, self._trainer = Keras(), Trainer()
        self._lightning = Lightning()
        self._rest = b""

    def feed(self, data: bytes) -> None:
        """The last line waits for its end: half of a number is another number."""
        data = self._rest + data
        end = max(map(data.rfind, b"\r\n\x08")) + 1
        self._rest = data[end : end + _LONGEST]
        for match in _LINE.finditer(data, 0, end):
            self._read(match[1][:_LONGEST], final=match[2].endswith(b"\n"))

    def skip(self) -> None:
        """What comes next does not follow on from what came before."""
        self._rest = b"? "  # no dialect's line starts so, and the next one's start is missing

    def _read(self, raw: bytes, *, final: bool) -> bool:
        if _ANY_NODE.match(raw := raw.removeprefix(_FIRST_NODE)):
            return False  # the first node speaks for all
        line, progress = raw.decode(errors="replace"), self._progress
        line = (_STYLE.sub("", line) if "\x1b" in line else line).strip()
        return bool(line) and (
            self._keras.read(line, progress, final=final)
            or self._trainer.read(line, progress)
            or self._lightning.read(line, progress)
            or self._detection.read(line, progress)
            or self._plain.read(line, progress)
        )
