"""The calls of EC2 Auto Scaling. moto's groups ignore markets, overrides and failures."""

import time
import uuid
from datetime import UTC, datetime

from tests.rig import refusals, wire
from tests.rig.errors import AwsError
from tests.rig.group import Group, check_sizes, invalid

VERSION = "2011-01-01"
SIZES = ["MinSize", "MaxSize", "DesiredCapacity"]


def answer(call, account):
    version = call.params.get("Version", "NO_VERSION_SPECIFIED")
    if version != VERSION or call.action not in ACTIONS:
        message = f"The rig could not find operation {call.action} for version {version}"
        raise AwsError("InvalidAction", message)
    return wire.query_reply(call, ACTIONS[call.action](call, account))


def required(call, name):
    if not call.params.get(name):
        raise invalid(f"Value null at '{name}' failed to satisfy constraint: must not be null")
    return call.params[name]


def groups_in(call, account):
    return [group for group in account.groups.values() if group.region == call.region]


def group_of(call, account):
    """The group that a call is about, if it exists."""
    if name := call.params.get("InstanceId"):
        holders = (g for g in groups_in(call, account) if any(i.id == name for i in g.members))
        return next(holders, None)
    return account.groups.get((call.region, call.params.get("AutoScalingGroupName")))


def existing(call, account):
    name = required(call, "AutoScalingGroupName")
    if not (group := group_of(call, account)):
        raise invalid(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
    return group


def changeable(call, account):
    group = existing(call, account)
    if group.deleted_at:
        raise invalid(f"AutoScalingGroup {group.name} is pending delete.")
    return group


def named_or_all(call, account):
    if "AutoScalingGroupName" in call.params:
        return [existing(call, account)]
    return groups_in(call, account)


def paged(call, name, items, size):
    found, token = wire.page(
        items, call.params.get("NextToken"), call.params.get("MaxRecords", size)
    )
    return {name: found, "NextToken": token}


def create(call, account):
    if earlier := group_of(call, account):
        pending = " and is pending delete" if earlier.deleted_at else ""
        message = f"A group with the name {earlier.name} already exists{pending}"
        raise AwsError("AlreadyExists", f"AutoScalingGroup by this name already exists - {message}")
    group = Group(account, call.region, wire.nested(call.params))
    check_sizes(group.least, group.desired, group.most)
    # AWS tries the template in a dry run, which knows nothing of zones and capacity.
    for instance_type in group.types:
        try:
            refusals.check(group.launch_call(instance_type, group.subnets[0]), account)
        except AwsError as error:
            if error.code != "Unsupported":
                advice = "You must use a valid fully-formed launch template."
                raise invalid(f"{advice} {error.message}") from error
    account.groups[call.region, group.name] = group
    account.has_autoscaling_role = True


def passes(group, test):
    tags, name = group.tag_values, test["Name"]
    if name.startswith("tag:"):
        return tags.get(name.removeprefix("tag:")) in test["Values"]
    if name not in ("tag-key", "tag-value"):
        raise invalid(f"The filter '{name}' is not valid.")
    return bool(set(tags if name == "tag-key" else tags.values()) & set(test["Values"]))


def describe(call, account):
    names = call.values(r"AutoScalingGroupNames\.member\.\d+")
    filters = wire.nested(call.params).get("Filters") or []
    found = [
        description(group)
        for group in groups_in(call, account)
        if (not names or group.name in names) and all(passes(group, test) for test in filters)
    ]
    return paged(call, "AutoScalingGroups", found, 50)


def description(group):
    members = [
        {
            "InstanceId": instance.id,
            "InstanceType": instance.record.instance_type,
            "AvailabilityZone": instance.record.availability_zone,
            "LifecycleState": "Terminating" if instance.id in group.leaving else "InService",
            "HealthStatus": "Healthy" if instance.state == "running" else "Unhealthy",
            "ProtectedFromScaleIn": False,
        }
        for instance in group.members
    ]
    owner = {"ResourceId": group.name, "ResourceType": "auto-scaling-group"}
    return {
        "AutoScalingGroupName": group.name,
        "AutoScalingGroupARN": group.arn,
        "MixedInstancesPolicy": group.policy,
        "MinSize": group.least,
        "MaxSize": group.most,
        "DesiredCapacity": group.desired,
        "DefaultCooldown": 300,
        "AvailabilityZones": sorted({subnet.availability_zone for subnet in group.subnets}),
        "VPCZoneIdentifier": ",".join(subnet.id for subnet in group.subnets),
        "HealthCheckType": "EC2",
        "Instances": members,
        "CreatedTime": group.created,
        "SuspendedProcesses": [],
        "Status": "Delete in progress" if group.deleted_at else None,
        "Tags": [{"Value": "", "PropagateAtLaunch": True, **tag, **owner} for tag in group.tags],
    }


def set_desired_capacity(call, account):
    group = changeable(call, account)
    group.resize(group.least, int(required(call, "DesiredCapacity")), group.most)


def schedule(call, account):
    group, name = changeable(call, account), required(call, "ScheduledActionName")
    if "Recurrence" in call.params:
        raise NotImplementedError("the rig knows only scheduled actions that happen once")
    start = datetime.fromisoformat(required(call, "StartTime"))
    if start <= datetime.now(UTC):
        raise invalid("Given start time is in the past")
    if not (sizes := {size: int(call.params[size]) for size in SIZES if size in call.params}):
        raise invalid("At least one of max size, min size, or desired capacity must be specified")
    if any(other != name and a["StartTime"] == start for other, a in group.scheduled.items()):
        message = "Scheduled action with this scheduled start time already exists"
        raise AwsError("AlreadyExists", message)
    path = f"{uuid.uuid4()}:autoScalingGroupName/{group.name}:scheduledActionName/{name}"
    group.scheduled[name] = {
        "AutoScalingGroupName": group.name,
        "ScheduledActionName": name,
        "ScheduledActionARN": account.arn(
            "autoscaling", call.region, f"scheduledUpdateGroupAction:{path}"
        ),
        "StartTime": start,
        "Time": start,
        **sizes,
    }


def describe_scheduled(call, account):
    names = call.values(r"ScheduledActionNames\.member\.\d+")
    found = [
        action
        for group in named_or_all(call, account)
        for name, action in group.scheduled.items()
        if not names or name in names
    ]
    return paged(call, "ScheduledUpdateGroupActions", found, 50)


def describe_activities(call, account):
    found = [activity for group in named_or_all(call, account) for activity in group.activities]
    found.sort(key=lambda activity: activity["StartTime"], reverse=True)
    return paged(call, "Activities", found, 100)


def delete(call, account):
    group = existing(call, account)
    if group.members and call.params.get("ForceDelete") != "true":
        raise AwsError(
            "ScalingActivityInProgress" if group.leaving else "ResourceInUse",
            "You cannot delete an AutoScalingGroup while there are instances still in the group.",
        )
    group.resize(0, 0, 0)
    group.scheduled.clear()
    group.deleted_at = group.deleted_at or time.monotonic()


def terminate_instance(call, account):
    name = required(call, "InstanceId")
    decrement = required(call, "ShouldDecrementDesiredCapacity")
    if decrement not in ("true", "false"):
        raise AwsError("MalformedInput", "boolean must follow xsd1.1 definition")
    if not (group := group_of(call, account)):
        raise invalid(f"Instance Id not found - No managed instance found for instance ID: {name}")
    if name in group.leaving:
        raise AwsError("ScalingActivityInProgress", f"The instance {name} is being terminated.")
    if decrement == "true":
        if group.desired == group.least:
            raise invalid(
                f"Currently, desiredSize equals minSize ({group.least}). Terminating instance "
                "without replacement will violate group's min size constraint."
            )
        group.desired -= 1
    instance = next(instance for instance in group.members if instance.id == name)
    return {"Activity": group.dismiss(instance, "a user asked for it")}


ACTIONS = {
    "CreateAutoScalingGroup": create,
    "DeleteAutoScalingGroup": delete,
    "DescribeAutoScalingGroups": describe,
    "DescribeScalingActivities": describe_activities,
    "DescribeScheduledActions": describe_scheduled,
    "PutScheduledUpdateGroupAction": schedule,
    "SetDesiredCapacity": set_desired_capacity,
    "TerminateInstanceInAutoScalingGroup": terminate_instance,
}
