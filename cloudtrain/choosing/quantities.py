"""Hours, gigabytes and counts, as people type them after a flag."""

import re

from cloudtrain.errors import UsageError

_HOURS = {
    **dict.fromkeys(("m", "min", "minute", "minutes"), 1 / 60),
    **dict.fromkeys(("", "h", "hr", "hrs", "hour", "hours"), 1),
    **dict.fromkeys(("d", "day", "days"), 24),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 24),
}


def parse_hours(flag: str, value: str | float) -> float:
    return _parse(flag, value, _HOURS, "a time above zero, such as 36, 36h or 2d")


def parse_gigabytes(flag: str, value: str | float) -> float:
    units = dict.fromkeys(("", "g", "gb", "gib"), 1.0)
    return _parse(flag, value, units, "gigabytes above zero, such as 24 or 24GB")


def parse_number(flag: str, value: str | float) -> float:
    return _parse(flag, value, {"": 1}, "a number above zero")


def _parse(flag: str, value: str | float, units: dict[str, float], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d*)?|\.\d+) *([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units or not float(match[1]):
        raise UsageError(f"{flag}: expected {expected}, not `{value}`.")
    return float(match[1]) * units[match[2]]
