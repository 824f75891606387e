"""Partitions, and what each region offers."""

import functools

from moto.ec2.models.availability_zones_and_regions import RegionsAndZonesBackend
from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES

# Opening a region in moto is slow, so a client that visits them all is shown only these.
LISTED = {
    "aws": ["eu-west-1", "us-east-1", "us-west-2"],
    "aws-cn": ["cn-north-1", "cn-northwest-1"],
}
CHINA_FAMILIES = ("g4dn.", "g5.", "c5.", "m5.", "t3.")


def partition(region):
    return "aws-cn" if region.startswith(("cn-", "aws-cn-")) else "aws"


def domain(region):
    return "amazonaws.com.cn" if partition(region) == "aws-cn" else "amazonaws.com"


def currency(region):
    return "CNY" if partition(region) == "aws-cn" else "USD"


def add_china():
    """moto knows the regions there, but offers nothing in them."""
    types = [name for name in INSTANCE_TYPES if name.startswith(CHINA_FAMILIES)]
    for region in LISTED["aws-cn"]:
        zones = RegionsAndZonesBackend.zones[region]
        for kind, places in {
            "region": [region],
            "availability-zone": [zone.name for zone in zones],
            "availability-zone-id": [zone.zone_id for zone in zones],
        }.items():
            INSTANCE_TYPE_OFFERINGS[kind][region] = [
                {"InstanceType": name, "Location": place, "LocationType": kind}
                for name in types
                for place in places
            ]


add_china()


def all_regions(of_partition):
    return sorted(r for r in INSTANCE_TYPE_OFFERINGS["region"] if partition(r) == of_partition)


@functools.cache
def offerings(region):
    """Instance type: the zones that have it."""
    zones = {}
    for offering in INSTANCE_TYPE_OFFERINGS["availability-zone"].get(region, []):
        if offering["InstanceType"] in INSTANCE_TYPES:
            zones.setdefault(offering["InstanceType"], []).append(offering["Location"])
    return zones


def vcpus(instance_type):
    return INSTANCE_TYPES[instance_type]["VCpuInfo"]["DefaultVCpus"]
