"""Where a value lies on an axis, and which round numbers label it."""

import math
from dataclasses import dataclass

_LOG_FROM = 200  # highest over lowest, beyond which a linear axis shows only the highest


@dataclass
class Axis:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end."""
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def horizontal(low: float, high: float, *, whole: bool = True) -> Axis:
    low = 0 if low < high / 4 or low == high else low
    high = max(high, low + max(1, low * 1e-9))
    gap = max(_gap(high - low, 6), 1 if whole else 0)
    ticks = range(math.ceil(low / gap), math.floor(high / gap) + 1)
    return Axis(low, high, [tick * gap for tick in ticks])


def vertical(low: float, high: float, *, may_be_log: bool) -> Axis:
    if may_be_log and low > 1e-30 and high / low > _LOG_FROM:
        low, high = low / 1.5, high * 1.5
        first, last = math.ceil(math.log10(low)), math.floor(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / 6))
        return Axis(low, high, [10.0**power for power in powers], True)
    if high - low <= max(abs(high) * 1e-4, 1e-30):
        margin = max(abs(high) / 10, 1e-30) if high else 1
        low, high = low - margin, high + margin
    gap = _gap(high - low, 5)
    ticks = [tick * gap for tick in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def _gap(span: float, most: int) -> float:
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if span / (power * factor) <= most)


def tick_text(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M")):
        if size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value:,g}"


def value_text(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
