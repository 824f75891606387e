"""Reading a run's log from any point."""

from io import SEEK_END, BufferedReader
from pathlib import Path

PART_SIZE = 1 << 20


def read_log(file: Path, offset: int, tail: int | None) -> tuple[bytes, int]:
    """The next part from `offset`, or from the last `tail` lines, and the offset after it."""
    with file.open("rb") as log:
        size = log.seek(0, SEEK_END)
        log.seek(min(offset, size) if tail is None else _start_of_last(log, size, tail))
        return log.read(PART_SIZE), log.tell()


def _start_of_last(log: BufferedReader, size: int, lines: int) -> int:
    if not lines:
        return size
    end = size - 1  # a final newline starts no line
    while end > 0:
        start = log.seek(max(0, end - PART_SIZE))
        head, *rest = log.read(end - start).rsplit(b"\n", lines)
        if len(rest) == lines:
            return start + len(head) + 1
        lines, end = lines - len(rest), start
    return 0
