"""The AWS account: credentials, whether the GPU is offered, and the quota for it."""

import math
from collections import Counter
from functools import partial

from botocore.exceptions import ClientError

from cloudtrain.config import Config
from cloudtrain.doctor import permissions
from cloudtrain.doctor.deadline import asking_aws
from cloudtrain.doctor.findings import Findings
from cloudtrain.infra import failover, offers
from cloudtrain.infra.cloud import TAG, Cloud, instances, where
from cloudtrain.infra.offers import Offer
from cloudtrain.infra.regions import FALLBACK
from cloudtrain.spending.money import money_text


def check(findings: Findings, config: Config, data_size: int, own: str | None) -> None:
    """`own` is the name of the project's machine, if it has one."""
    regions, signed_in, found = [FALLBACK], False, list[Offer]()
    with findings.checking("region"):
        regions = asking_aws(partial(offers.regions, config))
    with findings.checking("credentials", "Asking AWS"):
        who = asking_aws(lambda: Cloud(regions[0]).sts.get_caller_identity(), 30)
        findings.add("credentials", "ok", who["Arn"])
        signed_in = True
    if not signed_in or findings.failures:
        for name in ("GPU offered", "permissions", "quota"):
            findings.add(name, "skipped", f"needs the {findings.failures[0]}")
        return

    with findings.checking("GPU offered", "Asking what it offers"):
        found, refusals = asking_aws(partial(offers.find_offers, config, data_size), 120)
        findings.add("GPU offered", "ok", _cheapest(found))
        for refusal in refusals:
            said = f"{refusal.place}: {refusal.cause}"
            findings.add("region", "warning", said, "Correct that, or remove it from `regions`.")
    with findings.checking("permissions", "Trying the permissions"):
        permissions.check(findings, config, regions[0], found[0] if found else None)
    if not found:
        findings.add("quota", "skipped", "needs a machine type that is offered")
        return
    with findings.checking("quota"), findings.console.working("Reading quotas", announce=False):
        _quotas(findings, found, own)


def _cheapest(found: list[Offer]) -> str:
    offer, kind = failover.Failover(found, []).choices[0]
    price = next(iter(offer.prices_of(kind)), None)
    cost = f"{money_text(price.amount, price.currency)} an hour" if price else "an unknown price"
    several = f"{offer.nodes} x " * (offer.nodes > 1)
    return f"{several}{'spot ' * offer.spot}{kind} in {offer.region}, at {cost}"


def _quotas(findings: Findings, found: list[Offer], own: str | None) -> None:
    """The quota of each region's cheapest type. It fails only if no type fits anywhere."""
    rooms = [asking_aws(partial(_room, offer, own)) for offer in found]
    fitting = [
        [kind for kind in offer.types if offer.vcpus[kind] <= room[kind][0] - room[kind][1]]
        for offer, room in zip(found, rooms, strict=True)
    ]
    for offer, room, fits in zip(found, rooms, fitting, strict=True):
        kind = offer.types[0]
        (allowed, used), needed = room[kind], offer.vcpus[kind]
        name, code = failover.quota_for(kind, offer.spot)
        page = failover.quota_page(offer.region, code)
        if math.isinf(allowed):
            unknown = f'AWS would not tell "{name}" in {offer.region}'
            findings.add("quota", "warning", unknown, f"See that it is {needed} or more at {page}")
            continue
        said = f'"{name}" in {offer.region} is {allowed:g} vCPUs'
        said += f"{f', {used} in use' if used else ''}; "
        said += f"{offer.nodes} x {kind} need" if offer.nodes > 1 else f"a {kind} needs"
        said += f" {needed}"
        if kind in fits:
            findings.add("quota", "ok", said)
            continue
        said += f". `up` would take a {fits[0]}" if fits else ""
        fix = f"Ask for {used + needed} or more, which can take days, at {page}"
        findings.add("quota", "warning" if any(fitting) else "failed", said, fix)


def _room(offer: Offer, own: str | None) -> dict[str, tuple[float, int]]:
    """By type, the vCPUs that its quota allows, and those that other machines take of them."""
    allowed = failover.allowances(offer)
    try:
        used = _in_use(Cloud(offer.region), own)
    except ClientError:
        used = Counter()  # the check of the permissions reports it
    return {k: (most, used[failover.quota_for(k, offer.spot)[1]]) for k, most in allowed.items()}


def _in_use(cloud: Cloud, own: str | None) -> Counter[str]:
    living = where({"instance-state-name": ["pending", "running"]})
    running = Counter(
        (each["InstanceType"], each.get("InstanceLifecycle") == "spot")
        for each in instances(cloud.ec2, living)
        if not any(tag["Key"] == TAG and tag["Value"] == own for tag in each.get("Tags", []))
    )
    used: Counter[str] = Counter()
    for (kind, spot), number in running.items():
        (about,) = cloud.ec2.describe_instance_types(InstanceTypes=[kind])["InstanceTypes"]
        used[failover.quota_for(kind, spot)[1]] += number * about["VCpuInfo"]["DefaultVCpus"]
    return used
