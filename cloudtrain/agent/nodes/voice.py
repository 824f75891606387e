"""One node's lines in the merged log."""

import re
from collections import deque

_LINE = re.compile(rb"[^\r\n]*(?:\r*\n|\r+)")
_LONGEST = 64 << 10
_ERROR = re.compile(r"(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)")
_CUT_OFF = re.compile(
    r"Connection (closed|reset|refused)|Broken pipe|Dist(Network|Backend)Error|UnavailableError"
)


class Voice:
    def __init__(self, rank: int) -> None:
        self._mark = f"[node {rank}] ".encode()
        self._rest = b""
        self._last: deque[bytes] = deque(maxlen=200)

    def marked(self, data: bytes, final: bool) -> bytes:
        """Whole lines only, so that no other node's can cut into them."""
        data = self._rest + data
        if data[-1:] not in b"\n" and (final or len(data) > _LONGEST):
            data += b"\n"
        end = max(map(data.rfind, b"\r\n")) + 1
        lines, self._rest = _LINE.findall(data, 0, end), data[end:]
        self._last.extend(line for line in lines if line.endswith(b"\n"))
        return b"".join(self._mark + line if line.strip() else line for line in lines)

    @property
    def complaint(self) -> str:
        """Its first recent error: torchrun ends with one of its own, which names no cause."""
        lines = [text for line in self._last if (text := line.decode(errors="replace").strip())]
        errors = [match[1] for line in lines if (match := _ERROR.match(line))]
        return "".join(errors[:1] or lines[-1:])[:300]

    @property
    def was_cut_off(self) -> bool:
        return bool(_CUT_OFF.search(self.complaint))

    @property
    def has_own_error(self) -> bool:
        said = self.complaint
        return bool(_ERROR.match(said)) and not self.was_cut_off and "SignalException" not in said
