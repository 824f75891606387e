"""Cutting a log into lines, as a terminal would show them, for each dialect to read."""

import re
from collections.abc import Iterable
from itertools import repeat

from cloudtrain.metrics.dialects import Detection, Dialect, Keras, Lightning, Logged, Plain, Trainer

_LINE = re.compile(r"([^\r\n\x08]*+)(?:\r*+(\n)|[\r\x08]+)")
_FIRST_NODE, _ANY_NODE = "[node 0] ", re.compile(r"\[node \d+\] ")
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST = 4000


class LogParser:
    def __init__(self, logged: Logged, *dialects: Dialect) -> None:
        """A line goes to the first dialect that takes it."""
        self._logged = logged
        self._dialects = dialects or (Keras(), Trainer(), Lightning(), Detection(), Plain())
        self._rest = b""

    def feed(self, data: bytes) -> None:
        """The last line waits for its end: half of a number is another number."""
        data = self._rest + data
        end = max(map(data.rfind, b"\r\n\x08")) + 1
        self._rest = data[end : end + _LONGEST]
        text, logged = data[:end].decode(errors="replace"), self._logged
        # What can be settled for all the lines at once is: there may be millions.
        shown = _STYLE.sub("", text)
        readers = [each.read for each in self._dialects if any(cue in shown for cue in each.cues)]
        for line, stays in _lines(text) if readers else ():
            line, logged.line_stays = line[:_LONGEST].strip(), stays
            for read in readers:
                if not line or read(line, logged):
                    break

    def skip(self) -> None:
        """What comes next does not follow on from what came before."""
        self._rest = b"? "  # no dialect's line starts so, and the next one's start is missing


def _lines(text: str) -> Iterable[tuple[str, bool]]:
    """Each line, and whether it stays rather than being drawn over."""
    if any(mark in text for mark in ("\r", "\x08", "\x1b", "[node ")):
        return ((_unmarked(match[1]), bool(match[2])) for match in _LINE.finditer(text))
    return zip(text.split("\n"), repeat(True))


def _unmarked(line: str) -> str:
    """Without its colours and its node's mark. The first node speaks for all."""
    line = line.removeprefix(_FIRST_NODE)
    return "" if _ANY_NODE.match(line) else _STYLE.sub("", line)
