"""The order in which places are tried, and why each one failed."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.regions import in_china

if TYPE_CHECKING:
    from cloudtrain.infra.offers import Offer

QUOTA = "quota"
# By error code. After these, another zone, type or region may do.
CAUSES = {
    "InsufficientFreeAddressesInSubnet": "no free address",
    "InsufficientInstanceCapacity": "no capacity",
    "MaxSpotInstanceCountExceeded": QUOTA,
    "SpotMaxPriceTooLow": "no capacity",
    "UnfulfillableCapacity": "no capacity",
    "Unsupported": "not offered there",
    "VcpuLimitExceeded": QUOTA,
}
# By a type's first letter: the family's name, and the quota's code for on-demand and for spot.
_FAMILIES = {"g": ("G and VT", "L-DB2E81BA", "L-3819A6DF"), "p": ("P", "L-417A185B", "L-7212CCBC")}
_STANDARD = ("Standard (A, C, D, H, I, M, R, T, Z)", "L-1216C47A", "L-34B43A08")


class Attempt(NamedTuple):
    type: str  # empty for a group, which tries all its types at once
    place: str  # a zone or a region
    cause: str


class NoRoomError(CloudtrainError):
    """Another region may have room."""

    def __init__(self, attempts: list[Attempt]) -> None:
        super().__init__(", ".join(dict.fromkeys(each.cause for each in attempts)))
        self.attempts = attempts


class Failover:
    def __init__(self, offers: "list[Offer]", failures: list[Attempt]) -> None:
        self._offers = {offer.region: offer for offer in offers}
        self._left = [(offer, kind) for offer in offers for kind in offer.types]
        self.failures = failures

    def leave_out_what_quotas_forbid(self) -> None:
        """Asking is quicker than making a bucket and a role for a launch that must fail."""
        for offer in self._offers.values():
            over = [kind for kind, most in allowances(offer).items() if offer.vcpus[kind] > most]
            self.note(offer, [Attempt(kind, offer.region, QUOTA) for kind in over])

    @property
    def choices(self) -> "list[tuple[Offer, str]]":
        """Regions and types still to try, cheapest first."""
        return sorted(self._left, key=lambda choice: choice[0].cheapest(choice[1]))

    def rounds(self, region: str | None) -> "Iterator[Offer]":
        """Each is a region's next types. Among equals, `region` and then the last one go first."""
        while self._left:
            offer, _ = min(self._left, key=lambda c: (c[0].cheapest(c[1]), c[0].region != region))
            region = offer.region
            elsewhere = [other.cheapest(kind) for other, kind in self._left if other is not offer]
            # A group keeps all its types, so that a replacement has the widest choice.
            bar = math.inf if offer.spot else min(elsewhere, default=math.inf)
            kinds = [k for o, k in self._left if o is offer and offer.cheapest(k) <= bar]
            self._left = [(o, k) for o, k in self._left if o is not offer or k not in kinds]
            yield replace(offer, places=[place for place in offer.places if place[0] in kinds])

    def note(self, offer: "Offer", attempts: list[Attempt]) -> None:
        for attempt in attempts:
            kind = attempt.type or min(offer.types, key=offer.vcpus.__getitem__)
            if attempt.cause == QUOTA:
                self._drop(offer.region, kind[0], offer.vcpus[kind])
                attempt = Attempt(kind, offer.region, _quota_advice(offer, kind))
            self.failures.append(attempt._replace(type=attempt.type or ", ".join(offer.types)))

    def give_up(self, region: str, cause: str) -> None:
        self._drop(region, "", 0)
        self.failures.append(Attempt("any type", region, cause))

    def _drop(self, region: str, family: str, vcpus: int) -> None:
        self._left = [
            (offer, kind)
            for offer, kind in self._left
            if not (
                offer.region == region and kind.startswith(family) and offer.vcpus[kind] >= vcpus
            )
        ]


def describe(attempts: list[Attempt]) -> str:
    """A few lines for each cause."""
    causes: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for kind, place, cause in attempts:
        causes[cause][kind][place] = None
    return "\n".join(
        f"  {cause}" + "".join(f"\n    {k} in {', '.join(places)}" for k, places in kinds.items())
        for cause, kinds in causes.items()
    )


def quota_for(kind: str, spot: bool) -> tuple[str, str]:
    """Its name and its code."""
    family, on_demand_code, spot_code = _FAMILIES.get(kind[0], _STANDARD)
    if spot:
        return f"All {family} Spot Instance Requests", spot_code
    return f"Running On-Demand {family} instances", on_demand_code


def allowances(offer: "Offer") -> dict[str, float]:
    """By type, the vCPUs that its quota allows; infinite if AWS won't tell."""
    cloud = Cloud(offer.region)
    codes = {kind: quota_for(kind, offer.spot)[1] for kind in offer.types}
    allowed = {code: _allowed_vcpus(cloud, code) for code in set(codes.values())}
    return {kind: allowed[code] for kind, code in codes.items()}


def _allowed_vcpus(cloud: Cloud, code: str) -> float:
    try:
        return cloud.quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]["Value"]
    except (BotoCoreError, ClientError):
        return math.inf  # the launch will tell


def _quota_advice(offer: "Offer", kind: str) -> str:
    name, code = quota_for(kind, offer.spot)
    family = (n for other, n in offer.vcpus.items() if other[0] == kind[0])
    return (
        f'over the quota "{name}": it needs at least {min(family)} free vCPUs, and the '
        f"larger types more. Ask at {quota_page(offer.region, code)}"
    )


def quota_page(region: str, code: str) -> str:
    site = "amazonaws.cn" if in_china(region) else "aws.amazon.com"
    return f"https://console.{site}/servicequotas/home/services/ec2/quotas/{code}?region={region}"
