"""A run's log: files of bounded size, named by the offset at which each starts."""

import glob
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

PART_SIZE = 1 << 20


@dataclass
class Part:
    data: bytes
    offset: int  # just after `data`
    more: bool


@dataclass
class LogFiles:
    folder: Path
    run_id: str

    def file(self, start: int) -> Path:
        return self.folder / (f"{self.run_id}.{start}.log" if start else f"{self.run_id}.log")

    def starts(self) -> list[int]:
        names = (file.stem for file in self.folder.glob(f"{glob.escape(self.run_id)}*.log"))
        numbers = (name.removeprefix(self.run_id).lstrip(".") or "0" for name in names)
        return sorted(int(number) for number in numbers if number.isdecimal())

    def size(self) -> int:
        return max((end for _, end in self._spans()), default=0)

    def read(self, offset: int) -> Part:
        spans = [(start, end) for start, end in self._spans() if end > offset]
        if not spans:
            return Part(b"", offset, more=False)
        start, end = spans[0]
        if start > offset:
            gap = f"\n[cloudtrain] {start - offset:,} bytes of this long log were dropped here.\n"
            return Part(gap.encode(), start, more=True)
        try:
            with self.file(start).open("rb") as log:
                log.seek(offset - start)
                data = log.read(min(PART_SIZE, end - offset))
        except FileNotFoundError:  # dropped just now
            return self.read(offset)
        return Part(data, offset + len(data), more=offset + len(data) < spans[-1][1])

    def start_of_last(self, lines: int) -> int:
        spans = self._spans()
        if not (lines and spans):
            return self.size()
        for start, end in reversed(spans):
            with self.file(start).open("rb") as log:
                # A final newline starts no line.
                found, lines = _search_back(log, end - start - (end == spans[-1][1]), lines)
            if not lines:
                return start + found
        return 0

    def _spans(self) -> list[tuple[int, int]]:
        try:
            return [(start, start + self.file(start).stat().st_size) for start in self.starts()]
        except FileNotFoundError:
            return self._spans()


def _search_back(log: BufferedReader, end: int, lines: int) -> tuple[int, int]:
    """Where the last `lines` lines before `end` start, and how many of them are not here."""
    while end > 0:
        start = log.seek(max(0, end - PART_SIZE))
        head, *rest = log.read(end - start).rsplit(b"\n", lines)
        if len(rest) == lines:
            return start + len(head) + 1, 0
        lines, end = lines - len(rest), start
    return 0, lines
