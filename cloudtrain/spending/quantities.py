"""Times, gigabytes and counts, as people type them. Each parser raises ValueError."""

import re
from collections.abc import Callable
from typing import TypeVar

from cloudtrain.errors import UsageError

T = TypeVar("T")

_HOUR, _DAY = 3600, 86400
_SECONDS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), _HOUR),
    **dict.fromkeys(("d", "day", "days"), _DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * _DAY),
}
_GIGABYTES = {"": 1, "g": 1, "gb": 1, "gib": 1, "tb": 1000, "tib": 1024}


def parse_duration(value: object) -> int:
    """A limit, in seconds. It must name its unit."""
    seconds = _parse(value, _SECONDS, "a time such as 90s, 15m, 2h or 1d", zero=True)
    if not 5 <= seconds <= 365 * _DAY:
        raise ValueError("expected a time between 5s and 365d. For no limit, choose a long one.")
    return round(seconds)


def parse_hours(value: object) -> float:
    return _parse(value, {"": _HOUR, **_SECONDS}, "a time above zero, such as 36 or 2d") / _HOUR


def parse_gigabytes(value: object) -> float:
    return _parse(value, _GIGABYTES, "gigabytes above zero, such as 80 or 80GB")


def parse_number(value: object) -> float:
    return _parse(value, {"": 1}, "a number above zero")


def from_flag(flag: str, parse: Callable[[str], T], value: object) -> T:
    try:
        return parse(str(value))
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def _parse(value: object, units: dict[str, int], expected: str, *, zero: bool = False) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) *([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units or not (zero or float(match[1])):
        raise ValueError(f"expected {expected}.")
    return float(match[1]) * units[match[2]]
