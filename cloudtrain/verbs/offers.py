"""AWS's GPU machines, cheapest first: as AWS quotes them now, else by the saved prices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cloudtrain import state
from cloudtrain.basics.spelling import nearest
from cloudtrain.basics.words import names_text
from cloudtrain.choosing.gpu_filter import GpuFilter
from cloudtrain.choosing.offering import Offering, words
from cloudtrain.choosing.owning import parse_owning
from cloudtrain.client.workspace import Workspace, find_root
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.infra import catalog, prices
from cloudtrain.infra.profile import Profile
from cloudtrain.infra.regions import FALLBACK, currency_of, region_names
from cloudtrain.spending.quantities import from_flag, parse_hours

__all__ = ["Offering", "offers", "words"]

_SAVED = "so saved prices are shown, and no spot prices."


@dataclass
class _Quotes:
    regions: list[str]
    listed: prices.Table
    offered: dict[str, list[str]] = field(default_factory=dict)  # by region, if AWS has said
    spot: dict[tuple[str, str], float] = field(default_factory=dict)

    def has(self, kind: str, region: str) -> bool:
        if region in self.offered:
            return kind in self.offered[region]
        return (kind, region) in self.listed


def offers(
    *,
    console: Console,
    gpu: str | None = None,
    gpu_memory: str | float | None = None,
    count: int | None = None,
    region: str | Sequence[str] | None = None,
    spot: bool = False,
    hours: str | float | None = None,
    buy: str | float | None = None,
    watts: float | None = None,
    electricity: str | float | None = None,
) -> list[Offering]:
    wanted, profile = GpuFilter(gpu, gpu_memory, count), Profile()
    length = None if hours is None else from_flag("--hours", parse_hours, hours)
    saved = prices.known(state.price_cache())
    regions, everywhere = _regions(region, sorted({r for _, r in saved}), profile, console)
    currencies = list(dict.fromkeys(map(currency_of, regions)))
    if buy is None and (watts is not None or electricity is not None):
        raise UsageError("--watts and --electricity describe a machine to buy. Add --buy PRICE.")
    owning = None if buy is None else parse_owning(buy, watts, electricity, length, currencies)

    quotes, kinds = _Quotes(regions, saved), wanted.select(catalog.rentable())
    if kinds:
        _ask_aws(quotes, [kind.name for kind in kinds], profile, console, everywhere=everywhere)
    found = []
    for kind, place in ((k, r) for k in kinds for r in quotes.regions if quotes.has(k.name, r)):
        listed, bid = quotes.listed.get((kind.name, place)), quotes.spot.get((kind.name, place))
        on_demand = listed.amount if listed else None
        price = bid if spot else on_demand
        offering = Offering(
            instance_type=kind.name,
            region=place,
            gpu=kind.gpu,
            gpu_count=kind.number,
            gpu_memory_gb=kind.gpu_memory,
            vcpus=kind.vcpus,
            memory_gb=kind.memory,
            currency=currency_of(place),
            spot=spot,
            price_per_hour=price,
            on_demand_price=on_demand,
            on_demand_date=listed.date if listed else None,
            spot_price=bid,
            hours=length,
            job_cost=round(price * length, 6) if price and length else None,
            owning=owning.against(price, currency_of(place)) if owning else None,
        )
        found.append(offering)
    if not found:
        console.say(_why_nothing(wanted, quotes))
    return sorted(found, key=lambda each: _rank(each, currencies[0]))


def _rank(each: Offering, currency: str) -> tuple[float, ...]:
    price, on_demand = each.price_per_hour, each.on_demand_price
    return price is None, each.currency != currency, price or 0, on_demand or math.inf


def _regions(
    asked: str | Sequence[str] | None, priced: list[str], profile: Profile, console: Console
) -> tuple[list[str], bool]:
    """And whether all are meant."""
    text = asked if isinstance(asked, str) else " ".join(asked or ())
    given = text.lower().replace(",", " ").split()
    names = given or _project_regions(console) or [profile.region or FALLBACK]
    for name in names:
        if name not in ("all", *priced) and name not in (known := region_names()):
            advice = nearest(name, ["all", *priced] if "-" not in name else [*priced, *known])
            origin = "--region" if given else "In `machine.regions` or the AWS profile"
            raise UsageError(f"{origin}: there is no region `{name}`. {advice}")
    if "all" in names:
        # The first decides whose currency leads.
        return list(dict.fromkeys([profile.region or FALLBACK, *priced])), True
    return list(dict.fromkeys(names)), False


def _project_regions(console: Console) -> list[str]:
    try:
        root = find_root(Path.cwd())
    except UsageError:
        return []
    try:
        return Workspace(root, console).config().machine.regions
    except CloudtrainError as error:
        console.say(f"The project's regions are not used, since its config has a mistake: {error}")
        return []


def _ask_aws(
    quotes: _Quotes, types: list[str], profile: Profile, console: Console, *, everywhere: bool
) -> None:
    """Add what AWS says. If that is not all, say why."""
    try:
        if not profile.has_credentials():
            console.say(f"No AWS credentials were found, {_SAVED}")
            return
        from cloudtrain.infra import market

        with console.working("Asking AWS for prices", announce=False):
            regions = quotes.regions
            if everywhere:
                regions = market.enabled_regions(profile.session, regions[0])
            now = market.survey(profile.session, regions, types, state.price_cache())
    except CloudtrainError as error:
        console.say(f"AWS gave no answer, {_SAVED} {error}")
        return
    quotes.regions = list(dict.fromkeys([*quotes.regions, *regions]))
    quotes.listed |= now.listed
    quotes.offered, quotes.spot = now.offered, now.spot
    if silent := sorted(now.refusals):
        cause = now.refusals[silent[0]]
        console.say(f"AWS gave no answer for {names_text(silent)}, {_SAVED} {cause}")
    if closed := [region for region in quotes.regions if region not in regions]:
        console.say(f"Your account can't use {names_text(closed)}, {_SAVED}")


def _why_nothing(wanted: GpuFilter, quotes: _Quotes) -> str:
    kinds, regions = catalog.rentable(), quotes.regions
    fitting = {kind.name for kind in wanted.select(kinds)}
    here = {name for name, region in quotes.listed if region in regions} - fitting
    ways = wanted.loosenings([kind for kind in kinds if kind.name in here])
    if elsewhere := sorted({r for k, r in quotes.listed if k in fitting and r not in regions}):
        ways.insert(0, f"use `--region all`, which finds some in {names_text(elsewhere)}")
    elif fitting and quotes.offered and len(regions) == 1:
        ways.insert(0, "try `--region all`")
    if fitting and not quotes.offered and not (elsewhere and here):
        ways.insert(0, "ask with AWS credentials, since the saved prices have gaps")
    advice = "; or ".join(ways or ["choose other regions with --region"])
    return f"No machine in {names_text(regions)} matches. To see some, {advice}."
