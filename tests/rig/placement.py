"""Placement groups, which moto lacks."""

from dataclasses import dataclass, field

from tests.rig import wire
from tests.rig.errors import AwsError


@dataclass
class PlacementGroup:
    strategy: str
    tags: dict
    members: list = field(default_factory=list)

    @property
    def zones(self):
        return {each.availability_zone for each in self.members if each.state != "terminated"}


def answer(call, groups):
    if call.action == "DescribePlacementGroups":
        wanted = {
            each["Name"].removeprefix("tag:"): each["Value"]
            for each in wire.nested(call.params).get("Filter", [])
        }
        found = [
            {"groupName": name, "strategy": group.strategy, "state": "available"}
            for (region, name), group in groups.items()
            if region == call.region and all(group.tags.get(k) in v for k, v in wanted.items())
        ]
        return wire.ec2_reply(call, {"placementGroupSet": found})
    key = call.region, call.params["GroupName"]
    if call.action == "CreatePlacementGroup":
        if key in groups:
            raise AwsError("InvalidPlacementGroup.Duplicate", "The group already exists.")
        tags = wire.nested(call.params).get("TagSpecification", [{"Tag": []}])[0]["Tag"]
        groups[key] = PlacementGroup(call.params["Strategy"], {t["Key"]: t["Value"] for t in tags})
    elif _find(key, groups).zones:
        raise AwsError("InvalidPlacementGroup.InUse", "The group is in use.")
    else:
        del groups[key]
    return wire.ec2_reply(call, {"return": "true"})


def of_launch(call, groups, zone):
    """A cluster lies in one zone."""
    if not (name := call.params.get("Placement.GroupName")):
        return None
    group = _find((call.region, name), groups)
    if group.zones - {zone}:
        raise AwsError("InvalidParameterValue", f"The group '{name}' is in another zone.")
    return group


def _find(key, groups):
    if key not in groups:
        raise AwsError("InvalidPlacementGroup.Unknown", f"The group '{key[1]}' is unknown.")
    return groups[key]
