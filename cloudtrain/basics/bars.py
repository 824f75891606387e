"""Progress bars for a reader that is no terminal, where each redraw would be a line."""

import re
import time

_REDRAW_OR_END = re.compile(r"(\r*\n|[\r\b]+)")
_SHOW_EVERY = 10
_LONGEST = 4096


class BarThinner:
    """Keeps each line's last state, and one every few seconds. Other text passes at once."""

    def __init__(self) -> None:
        self._drawn = ""  # the last whole state of a line that is being redrawn
        self._drawing: str | None = None  # None until the line is redrawn
        self._line_is_open = False
        self._shown_at = time.monotonic()

    def feed(self, text: str) -> str:
        if self._drawing is None and "\r" not in text and "\b" not in text:
            self._line_is_open = not text.endswith("\n") if text else self._line_is_open
            return text
        shown = []
        for part in filter(None, _REDRAW_OR_END.split(text)):
            if part[-1] == "\n":
                shown.append(self._end_line())
            elif part[0] in "\r\b":
                self._drawn, self._drawing = self._drawing or self._drawn, ""
                if self._drawn and time.monotonic() - self._shown_at > _SHOW_EVERY:
                    shown.append(self._end_line())
                    self._drawing = ""
            elif self._drawing is None:
                shown.append(part)
                self._line_is_open = True
            else:
                self._drawing += part
                if len(self._drawing) > _LONGEST:  # no bar is this long
                    shown.append(self._end_line()[:-1])
                    self._line_is_open = True
        return "".join(shown)

    def flush(self) -> str:
        return self._end_line() if self._drawing or self._drawn else ""

    def _end_line(self) -> str:
        last, lead = self._drawing or self._drawn, "\n" if self._line_is_open else ""
        self._drawn, self._drawing, self._line_is_open = "", None, False
        self._shown_at = time.monotonic()
        return f"{lead}{last}\n" if last else "\n"
