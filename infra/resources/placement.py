"""The placement group that puts several nodes close together on the network."""

from functools import partial

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources.patience import patiently


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    with tolerating("InvalidPlacementGroup.Duplicate"):
        cloud.ec2.create_placement_group(
            GroupName=cloud.name,
            Strategy="cluster",
            TagSpecifications=cloud.tagged("placement-group"),
        )
    return {}


def delete(cloud: Cloud) -> None:
    for group in cloud.ec2.describe_placement_groups(Filters=cloud.ours)["PlacementGroups"]:
        with tolerating("InvalidPlacementGroup.Unknown"):
            remove = partial(cloud.ec2.delete_placement_group, GroupName=group["GroupName"])
            patiently(remove, "InvalidPlacementGroup.InUse")
