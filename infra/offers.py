"""What could be rented for a config, found out without renting anything."""

from dataclasses import dataclass

import boto3

from cloudtrain.config import Config
from cloudtrain.errors import UsageError
from cloudtrain.infra import catalog
from cloudtrain.infra.cloud import Cloud, where
from cloudtrain.infra.images import Image, find_image
from cloudtrain.recipes.compatibility import TABLE, is_model
from cloudtrain.recipes.stacks import Target
from cloudtrain.spelling import nearest

_ROOM_GIGABYTES = 60


@dataclass
class Offer:
    region: str
    places: list[tuple[str, str]]  # instance type and zone, in the order to try them
    image: Image
    disk: int
    target: Target | None  # the first type's GPU

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(kind for kind, _ in self.places))


def regions(config: Config) -> list[str]:
    session = boto3.Session()
    wanted = list(dict.fromkeys(config.machine.regions)) or [session.region_name]
    if not wanted[0]:
        raise config.error("machine.provider", "name a region, as in `regions: [us-east-1]`.")
    known = [
        region
        for partition in session.get_available_partitions()
        for region in session.get_available_regions("ec2", partition)
    ]
    for region in wanted:
        if region not in known:
            raise config.error(
                "machine.regions", f"`{region}` is unknown. {nearest(region, known)}"
            )
    return wanted


def wanted_types(config: Config) -> list[str]:
    gpu, number = config.machine.wanted_gpu
    if config.machine.instance_type:
        return [config.machine.instance_type]
    if gpu != "any" and gpu not in catalog.GPUS:
        raise config.error("machine.gpu", f"AWS rents no {gpu}. {nearest(gpu, catalog.GPUS)}")
    if not (types := catalog.types_for(gpu, number)):
        raise config.error("machine.gpu", f"no AWS machine has {number} GPUs. Ask for up to 8.")
    return [kind.name for kind in types]


def find_offers(config: Config, data_size: int) -> list[Offer]:
    types, offers = wanted_types(config), []
    clouds = [Cloud(region) for region in regions(config)]
    for cloud in clouds:
        if not (places := _places(cloud, types)):
            continue
        targets = {kind: _inspect(cloud, config, kind) for kind in dict(places)}
        places = _suiting_the_stack(config, places, targets)
        target = targets[places[0][0]]
        image = find_image(cloud, target.architecture.image if target else "ubuntu-24.04")
        least = image.gigabytes + data_size // 10**9
        # Room for the stack and checkpoints, and for an archive beside what it unpacks to.
        disk = config.machine.disk or least + 2 * data_size // 10**9 + _ROOM_GIGABYTES
        if disk < least:
            raise config.error("machine.disk", f"image and project need {least} GB. Ask for more.")
        offers.append(Offer(cloud.region, places, image, disk, target))
    if offers:
        return offers

    missing = f"is not offered in {', '.join(cloud.region for cloud in clouds)}."
    if config.machine.instance_type:
        advice = nearest(types[0], sorted({kind for kind, _ in _offerings(clouds[0], [])}))
        raise config.error("machine.instance_type", f"`{types[0]}` {missing} {advice[:200]}")
    gpu = config.machine.wanted_gpu.name
    if successor := catalog.SUCCESSORS.get(gpu):
        raise config.error("machine.gpu", f"the {gpu} {missing} The nearest is `gpu: {successor}`.")
    raise config.error("machine.gpu", f"`{gpu}` {missing} Add others to `regions`.")


def _suiting_the_stack(
    config: Config, places: list[tuple[str, str]], targets: dict[str, Target | None]
) -> list[tuple[str, str]]:
    refusals = {}
    for kind, target in targets.items():
        try:
            config.choose_stack(target)
        except UsageError as refusal:
            refusals[kind] = refusal
    if len(refusals) == len(targets):
        raise next(iter(refusals.values()))
    return [place for place in places if place[0] not in refusals]


def _places(cloud: Cloud, types: list[str]) -> list[tuple[str, str]]:
    # Local Zones need subnets of their own, and have other prices.
    usual = [place for place in _offerings(cloud, types) if place[1][:-1] == cloud.region]
    return sorted(usual, key=lambda place: (types.index(place[0]), place[1]))


def _offerings(cloud: Cloud, types: list[str]) -> list[tuple[str, str]]:
    pages = cloud.ec2.get_paginator("describe_instance_type_offerings").paginate(
        LocationType="availability-zone", Filters=where({"instance-type": types} if types else {})
    )
    return [
        (offering["InstanceType"], offering["Location"])
        for page in pages
        for offering in page["InstanceTypeOfferings"]
    ]


def _inspect(cloud: Cloud, config: Config, name: str) -> Target | None:
    """Refuse a type that can't do the job. Returns its GPU, if that is to be used."""
    (kind,) = cloud.ec2.describe_instance_types(InstanceTypes=[name])["InstanceTypes"]  # type: ignore[list-item]
    if "x86_64" not in kind["ProcessorInfo"]["SupportedArchitectures"]:
        raise config.error("machine.instance_type", f"{name} is not x86. Choose one that is.")
    gpu, number = config.machine.wanted_gpu
    if gpu == "none":
        return None
    cards = [c for c in kind.get("GpuInfo", {}).get("Gpus", []) if c["Manufacturer"] == "NVIDIA"]
    fits = (c for c in cards if gpu == "any" or is_model(gpu, c["Name"]))
    if config.machine.instance_type and sum(card["Count"] for card in fits) < number:
        has = ", ".join(f"{c['Count']} x {c['Name']}" for c in cards if c["Count"])
        raise config.error(
            "machine.instance_type",
            f"{name} has {has or 'no whole NVIDIA GPU'}, which is not what `gpu` asks for. "
            "Choose another type, or set `gpu: none` to train on its CPU.",
        )
    # One that is newer than our table is treated as the newest in it.
    architecture = TABLE.by_model(cards[0]["Name"]) or TABLE.architectures[-1]
    return Target(architecture, architecture.driver)
