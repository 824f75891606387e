"""A machine for rent, and a list of them in words."""

import shutil
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from cloudtrain.choosing.owning import Owning
from cloudtrain.spending.money import money_text


@dataclass
class Offering:
    """None means unknown, or not asked for."""

    instance_type: str
    region: str
    gpu: str
    gpu_count: int
    gpu_memory_gb: int  # in each
    vcpus: int
    memory_gb: int
    currency: str
    spot: bool  # which of the two prices `price_per_hour` is
    price_per_hour: float | None
    on_demand_price: float | None
    on_demand_date: str | None
    spot_price: float | None  # now, in the region's cheapest zone
    hours: float | None
    job_cost: float | None
    owning: Owning | None


_CELLS: dict[str, Callable[[Offering], str]] = {
    "TYPE": lambda o: o.instance_type,
    "GPU": lambda o: f"{o.gpu_count}x {o.gpu}",
    "GB": lambda o: str(o.gpu_memory_gb),
    "vCPU": lambda o: str(o.vcpus),
    "REGION": lambda o: o.region,
    "ON-DEMAND": lambda o: money_text(o.on_demand_price, o.currency),
    "SPOT": lambda o: money_text(o.spot_price, o.currency),
    "JOB": lambda o: money_text(o.job_cost, o.currency),
    "HOURS": lambda o: _after(o.owning, "after_hours", ",.0f"),
    "MONTHS": lambda o: _after(o.owning, "after_months", ",.1f"),
}
_TEXT = ("TYPE", "GPU", "REGION")


def words(found: list[Offering]) -> str:
    if not found:
        return ""
    width = max(80, shutil.get_terminal_size().columns)
    columns = _fitting(found, width)
    rows = ["  ".join(row).rstrip() for row in zip(*columns.values(), strict=True)]
    notes = (textwrap.fill(n, width, break_on_hyphens=False) for n in _notes(found, [*columns]))
    return "\n".join([*rows, "", *notes])


def _after(owning: Owning | None, name: str, form: str) -> str:
    if owning is None or owning.pays_off is None:
        return "unknown"
    return format(getattr(owning, name), form) if owning.pays_off else "never"


def _fitting(found: list[Offering], width: int) -> dict[str, list[str]]:
    """The padded columns. For want of room, those that say least are left out."""
    first, columns = found[0], {}
    unasked = ["JOB"] * (not first.hours) + ["HOURS", "MONTHS"] * (not first.owning)
    for head in (head for head in _CELLS if head not in unasked):
        cells = [head, *map(_CELLS[head], found)]
        pad, room = str.ljust if head in _TEXT else str.rjust, max(map(len, cells))
        columns[head] = [pad(cell, room) for cell in cells]
    chosen, other = ("SPOT", "ON-DEMAND") if first.spot else ("ON-DEMAND", "SPOT")
    spare = ["REGION"] * all(each.region == first.region for each in found)
    for head in [*spare, other, "vCPU", "GB", *[chosen] * bool(first.hours), "GPU"]:
        if sum(len(cells[0]) + 2 for cells in columns.values()) - 2 > width:
            del columns[head]
    return columns


def _notes(found: list[Offering], heads: list[str]) -> Iterator[str]:
    first, today = found[0], datetime.now(UTC).date().isoformat()
    legend = {
        f"All are in {first.region}.": "REGION" not in heads,
        "Prices are for an hour.": "SPOT" in heads or "ON-DEMAND" in heads,
        "GB is each GPU's memory.": "GB" in heads,
    }
    if needed := [text for text, applies in legend.items() if applies]:
        yield " ".join(needed)
    dates = sorted({each.on_demand_date for each in found if each.on_demand_date})
    if old := [date for date in dates if date != today]:
        some = "Some on-demand" if today in dates else "On-demand"
        yield f"{some} prices date from {' to '.join(dict.fromkeys((old[0], old[-1])))}."
    if len(currencies := dict.fromkeys(each.currency for each in found)) > 1:
        yield f"{' and '.join(currencies)} are sorted and compared apart, not converted."
    if first.hours:
        kind = "spot" if first.spot else "on-demand"
        yield f"JOB: {first.hours:g} h at the {kind} price, without disk and downloads."
    if first.owning:
        yield first.owning.assumptions
    if any(each.owning and each.owning.pays_off is False for each in found):
        yield "never: its electricity alone costs as much as the rent, or more."
