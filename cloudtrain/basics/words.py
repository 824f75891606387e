"""Sizes, counts, names and times as people read them."""

import shutil
import sys
import textwrap
from typing import TextIO


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def count_text(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def names_text(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def duration_text(seconds: float) -> str:
    minutes, hours = int(seconds) // 60, int(seconds) // 3600
    if hours:
        return f"{hours} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes} min" if minutes else f"{max(0, int(seconds))} s"


def wrapped(text: str, head: str = "", stream: TextIO | None = None) -> str:
    """For a terminal, broken between words, so that a path stays in one piece."""
    if (stream or sys.stdout).isatty():
        width = max(20, shutil.get_terminal_size().columns - len(head))
        lines = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        text = "\n".join(map(lines.fill, text.split("\n")))
    return head + text.replace("\n", "\n" + " " * len(head))
