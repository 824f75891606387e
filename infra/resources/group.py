"""The Auto Scaling group of size one, which replaces a lost spot machine in any zone."""

import json
import re
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from cloudtrain.basics.aws_errors import code_of, message_of, tolerating
from cloudtrain.basics.waiting import attempts
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.failover import CAUSES, QUOTA, Attempt, NoRoomError
from cloudtrain.infra.resources.patience import patiently
from cloudtrain.spending.limits import GRACE

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import ActivityTypeDef, AutoScalingGroupTypeDef

_LAUNCH_SECONDS = 300
# After its first refusal, a group gets this long to try its other zones.
_ZONES_SECONDS = 60
_FAILED = ("Failed", "Cancelled")
_BUSY = ("ScalingActivityInProgress", "ResourceInUse", "ResourceContention")
# An activity has only a text, which need not hold the error's code.
_PHRASES = {
    "max spot instance count": QUOTA,
    "vcpu limit": QUOTA,
    "no spot capacity": "no capacity",
    "not have sufficient": "no capacity",
}


def find(cloud: Cloud) -> "AutoScalingGroupTypeDef | None":
    found = cloud.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[cloud.name])
    return next(iter(found["AutoScalingGroups"]), None)


def has_remains(cloud: Cloud) -> bool:
    """Whether anything is there that only a spot machine has."""
    templates = cloud.ec2.describe_launch_templates(Filters=cloud.ours)["LaunchTemplates"]
    return bool(templates or find(cloud))


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    """At size zero: it grows only once it has its deadline."""
    subnets, places = json.loads(inputs["subnets"]), json.loads(inputs["places"])
    policy: Any = {
        "LaunchTemplate": {
            "LaunchTemplateSpecification": {"LaunchTemplateName": cloud.name, "Version": "$Latest"},
            "Overrides": [{"InstanceType": kind} for kind in dict(places)],
        },
        "InstancesDistribution": {
            "OnDemandBaseCapacity": 0,
            "OnDemandPercentageAboveBaseCapacity": 0,
            "SpotAllocationStrategy": "lowest-price",
            "SpotInstancePools": 1,
        },
    }
    zones = sorted({zone for _, zone in places} & subnets.keys())
    for _ in attempts(120, "AWS does not know the new role yet. Run `cloudtrain up` again."):
        try:
            with tolerating("AlreadyExists"):
                cloud.autoscaling.create_auto_scaling_group(
                    AutoScalingGroupName=cloud.name,
                    MixedInstancesPolicy=policy,
                    VPCZoneIdentifier=",".join(subnets[zone] for zone in zones),
                    MinSize=0,
                    MaxSize=1,
                    DesiredCapacity=0,
                    # The template tags the instances.
                    Tags=[tag | {"PropagateAtLaunch": False} for tag in cloud.tags],
                )
            break
        except ClientError as error:
            if code_of(error) != "ValidationError" or not _is_passing(message_of(error)):
                raise
    return {}


def delete(cloud: Cloud) -> None:
    late = "The spot group is still being deleted. Run `cloudtrain down` again."
    for _ in attempts(1200, late):
        if not (group := find(cloud)):
            return
        if not group.get("Status"):
            with tolerating("ValidationError", *_BUSY):
                cloud.autoscaling.delete_auto_scaling_group(
                    AutoScalingGroupName=cloud.name, ForceDelete=True
                )


def set_deadline(cloud: Cloud, deadline: float) -> None:
    """AWS itself ends the machine then, whatever state it is in."""
    # AWS may refuse a second action for the same moment, and we have only this one.
    with tolerating("AlreadyExists"):
        cloud.autoscaling.put_scheduled_update_group_action(
            AutoScalingGroupName=cloud.name,
            ScheduledActionName="deadline",
            StartTime=datetime.fromtimestamp(int(max(deadline, time.time()) + GRACE), UTC),
            DesiredCapacity=0,
        )


def resize(cloud: Cloud, size: int) -> None:
    scaling, name = cloud.autoscaling, cloud.name
    patiently(
        lambda: scaling.set_desired_capacity(AutoScalingGroupName=name, DesiredCapacity=size),
        *_BUSY,
    )


def grow(cloud: Cloud) -> list[Attempt]:
    """Wait for a launch, and return the attempts that failed before it."""
    old = {each["ActivityId"] for each in _activities(cloud)}
    resize(cloud, 1)
    deadline, failed = time.monotonic() + _LAUNCH_SECONDS, list[Attempt]()
    for _ in attempts(2 * _LAUNCH_SECONDS, "AWS does not answer about the group. Try again."):
        new = [each for each in _activities(cloud) if each["ActivityId"] not in old]
        failed = [_attempt(cloud, each) for each in new if each["StatusCode"] in _FAILED][::-1]
        if not (group := find(cloud)):
            break
        if any(each["LifecycleState"] == "InService" for each in group["Instances"]):
            return failed
        if lasting := [each.cause for each in failed if not _is_passing(each.cause)]:
            tried_all = QUOTA in lasting or len(lasting) >= len(group["AvailabilityZones"])
            deadline = min(deadline, time.monotonic() + (0 if tried_all else _ZONES_SECONDS))
        if time.monotonic() >= deadline and not group["Instances"]:
            break
    resize(cloud, 0)
    raise NoRoomError(failed or [Attempt("", cloud.region, "no launch in five minutes")])


def last_refusal(cloud: Cloud) -> str | None:
    newest = _activities(cloud)[:1]
    return next((_attempt(cloud, a).cause for a in newest if a["StatusCode"] in _FAILED), None)


def _activities(cloud: Cloud) -> "list[ActivityTypeDef]":
    """The latest hundred, newest first."""
    return cloud.autoscaling.describe_scaling_activities(AutoScalingGroupName=cloud.name)[
        "Activities"
    ]


def _attempt(cloud: Cloud, activity: "ActivityTypeDef") -> Attempt:
    said = activity.get("StatusMessage", "")
    causes = (cause for mark, cause in (CAUSES | _PHRASES).items() if mark.lower() in said.lower())
    zone = re.search(rf"{cloud.region}[a-z]\b", activity.get("Details", ""))
    return Attempt("", zone[0] if zone else cloud.region, next(causes, said))


def _is_passing(said: str) -> bool:
    """Whether it goes away as news of a new role, template or security group spreads in AWS."""
    marks = "instance profile|assume role|authentication failure|does not exist"
    return re.search(marks, said, re.I) is not None
