"""What could be rented for a config, found out without renting anything."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import boto3

from cloudtrain import state
from cloudtrain.basics import aws_errors
from cloudtrain.basics.spelling import nearest
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.infra import catalog, prices
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.failover import Attempt
from cloudtrain.infra.images import Image, find_image
from cloudtrain.infra.prices import Price
from cloudtrain.infra.regions import region_names
from cloudtrain.recipes.compatibility import TABLE, is_model
from cloudtrain.recipes.stacks import Target

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeInfoTypeDef

_ROOM_GIGABYTES = 60


@dataclass
class Offer:
    region: str
    places: list[tuple[str, str]]  # instance type and zone, in the order to try them
    image: Image
    disk: int
    target: Target | None  # the first type's GPU
    spot: bool
    prices: dict[tuple[str, str], Price]  # by place, where known
    vcpus: dict[str, int]  # by type
    nodes: int  # prices and vCPUs are those of all together

    @property
    def types(self) -> list[str]:
        return list(dict.fromkeys(kind for kind, _ in self.places))

    def prices_of(self, kind: str) -> list[Price]:
        """In each zone, cheapest first."""
        return sorted(price for place, price in self.prices.items() if place[0] == kind)

    def cheapest(self, kind: str) -> float:
        return next((price.amount for price in self.prices_of(kind)), math.inf)


def regions(config: Config) -> list[str]:
    wanted = list(dict.fromkeys(config.machine.regions)) or [boto3.Session().region_name]
    if not wanted[0]:
        raise config.error("machine.provider", "name a region, as in `regions: [us-east-1]`.")
    known = region_names()
    for region in wanted:
        if region not in known:
            raise config.error(
                "machine.regions", f"`{region}` is unknown. {nearest(region, known)}"
            )
    if len({Cloud(region).partition for region in wanted}) > 1:
        raise config.error("machine.regions", "no account has all these. List China's alone.")
    return wanted


def wanted_types(config: Config) -> list[str]:
    gpu, number = config.machine.wanted_gpu
    if config.machine.instance_type:
        return [config.machine.instance_type]
    if not (model := gpu if gpu == "any" else catalog.model(gpu)):
        advice = nearest(gpu, catalog.models(catalog.rentable()))
        raise config.error("machine.gpu", f"AWS rents no {gpu}. {advice}")
    if not (types := catalog.types_for(model, number)):
        raise config.error("machine.gpu", f"no AWS machine has {number} GPUs. Ask for up to 8.")
    return types


def find_offers(config: Config, data_size: int) -> tuple[list[Offer], list[Attempt]]:
    """One for each region that has any, and the regions that would not say."""
    types, offers, refusals = wanted_types(config), [], {}
    clouds = [Cloud(region) for region in regions(config)]
    for cloud in clouds:
        try:
            with aws_errors.explained():
                if places := _places(cloud, types):
                    offers.append(_offer(cloud, config, places, data_size))
        except UsageError:
            raise
        except CloudtrainError as error:
            refusals[cloud.region] = error
    if offers:
        return offers, [Attempt("any type", region, str(e)) for region, e in refusals.items()]
    if refusals:
        raise next(iter(refusals.values()))

    missing = f"is not offered in {', '.join(cloud.region for cloud in clouds)}."
    if config.machine.instance_type:
        advice = nearest(types[0], sorted({kind for kind, _ in clouds[0].offerings([], "region")}))
        raise config.error("machine.instance_type", f"`{types[0]}` {missing} {advice[:200]}")
    gpu = catalog.model(config.machine.wanted_gpu.name) or "any"
    if successor := catalog.SUCCESSORS.get(gpu):
        raise config.error("machine.gpu", f"the {gpu} {missing} The nearest is `gpu: {successor}`.")
    raise config.error("machine.gpu", f"`{gpu}` {missing} Add others to `regions`.")


def _offer(cloud: Cloud, config: Config, places: list[tuple[str, str]], data_size: int) -> Offer:
    types, spot, nodes = list(dict(places)), config.machine.spot, config.machine.nodes
    pages = cloud.ec2.get_paginator("describe_instance_types").paginate(InstanceTypes=types)  # type: ignore[arg-type]
    kinds = {str(k["InstanceType"]): k for page in pages for k in page["InstanceTypes"]}
    targets = {name: _inspect(config, kinds[name]) for name in types}
    places = _suiting_the_stack(config, places, targets)
    if spot:
        quoted = prices.spot(cloud, types)
    else:
        listed = prices.listed(cloud, types, state.price_cache())
        quoted = {place: listed[place[0]] for place in places if place[0] in listed}
    known = {place: quoted[place].times(nodes) for place in places if place in quoted}
    places.sort(key=lambda place: known[place].amount if place in known else math.inf)

    target = targets[places[0][0]]
    image = find_image(cloud, target.architecture.image if target else "ubuntu-24.04")
    least = image.gigabytes + data_size // 10**9
    # Room for the stack and checkpoints, and for an archive beside what it unpacks to.
    disk = config.machine.disk or least + 2 * data_size // 10**9 + _ROOM_GIGABYTES
    if disk < least:
        raise config.error("machine.disk", f"image and project need {least} GB. Ask for more.")
    vcpus = {name: kind["VCpuInfo"]["DefaultVCpus"] * nodes for name, kind in kinds.items()}
    return Offer(cloud.region, places, image, disk, target, spot, known, vcpus, nodes)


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
    usual = [
        place
        for place in cloud.offerings(types, "availability-zone")
        if place[1][:-1] == cloud.region
    ]
    return sorted(usual, key=lambda place: (types.index(place[0]), place[1]))


def _inspect(config: Config, kind: "InstanceTypeInfoTypeDef") -> Target | None:
    """Refuse a type that can't do the job. Returns its GPU, if that is to be used."""
    name = kind["InstanceType"]
    if "x86_64" not in kind["ProcessorInfo"]["SupportedArchitectures"]:
        raise config.error("machine.instance_type", f"{name} is not x86. Choose one that is.")
    strategies = kind.get("PlacementGroupInfo", {}).get("SupportedStrategies", ["cluster"])
    if config.machine.nodes > 1 and "cluster" not in strategies:
        advice = "Choose another type, such as m6i.large."
        raise config.error("machine.instance_type", f"AWS won't cluster {name} machines. {advice}")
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
