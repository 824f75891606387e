"""One Auto Scaling group, which keeps as many machines as it is told to."""

import json
import time
import uuid
from datetime import UTC, datetime

from tests.rig.calls import Call
from tests.rig.errors import AwsError
from tests.rig.quotas import SPOT_EXCEEDED

# AWS acts well after it has answered. These are long enough for a client to see that.
DELAY_SECONDS = 0.3
RETRY_SECONDS = 1

NO_SPOT = "There is no Spot capacity available that matches your request"
USUAL_MESSAGES = {
    "InsufficientInstanceCapacity": "We currently do not have sufficient capacity "
    "in the Availability Zone you requested",
    "MaxSpotInstanceCountExceeded": SPOT_EXCEEDED,
    "UnfulfillableCapacity": "Unable to fulfill capacity due to your request configuration. "
    "Please adjust your request and try again",
    "VcpuLimitExceeded": "You have requested more vCPU capacity than your current vCPU limit "
    "allows for the instance bucket that the specified instance type belongs to",
}


def invalid(message):
    return AwsError("ValidationError", message)


def check_sizes(least, desired, most):
    if not least <= desired <= most:
        raise invalid(
            f"Desired capacity:{desired} must be between "
            f"the specified min size:{least} and max size:{most}"
        )


class Group:
    def __init__(self, account, region, request):
        """`request` holds CreateAutoScalingGroup's parameters, nested."""
        self.name = request["AutoScalingGroupName"]
        self.region = region
        self.arn = account.group_arn(region, self.name, uuid.uuid4())
        self.created = datetime.now(UTC)
        self.least, self.most = int(request["MinSize"]), int(request["MaxSize"])
        self.desired = int(request.get("DesiredCapacity", self.least))
        self.tags = request.get("Tags") or []
        self.members = []
        self.leaving = {}  # instance id: when it is told to power off
        self.activities = []  # newest first
        self.scheduled = {}  # name: action
        self.deleted_at = None
        self._account = account
        self._ec2 = account.ec2(region)
        self._next_launch = 0
        self._last_zone = None
        self._read_policy(request)
        self._read_subnets(request)

    def _read_policy(self, request):
        if not (policy := request.get("MixedInstancesPolicy")):
            raise NotImplementedError("the rig knows only groups with a MixedInstancesPolicy")
        self.policy = policy
        specification = policy["LaunchTemplate"]["LaunchTemplateSpecification"]
        self.template = self._account.template(self.region, specification)
        if not self.template:
            raise invalid("The specified launch template does not exist.")
        specification["LaunchTemplateId"] = self.template.id
        specification["LaunchTemplateName"] = self.template.name
        overrides = policy["LaunchTemplate"].get("Overrides") or [self.template.run_params]
        self.types = [override.get("InstanceType") for override in overrides]
        if None in self.types or len(set(self.types)) < len(self.types):
            raise invalid("The group needs instance types, and each of them only once.")
        shares = policy.setdefault("InstancesDistribution", {})
        base = int(shares.setdefault("OnDemandBaseCapacity", 0))
        above = int(shares.setdefault("OnDemandPercentageAboveBaseCapacity", 100))
        # The on-demand share is rounded up, so any share at all takes the first machine.
        self.spot = base == above == 0

    def _read_subnets(self, request):
        known = {subnet.id: subnet for subnet in self._ec2.describe_subnets()}
        names = [name.strip() for name in request.get("VPCZoneIdentifier", "").split(",")]
        if missing := [name for name in names if name not in known]:
            raise invalid(f"The subnet ID '{missing[0]}' does not exist")
        self.subnets = [known[name] for name in names]

    @property
    def tag_values(self):
        return {tag["Key"]: tag.get("Value", "") for tag in self.tags}

    def launch_call(self, instance_type, subnet):
        """The RunInstances that the template comes to in one pool."""
        params = {"Action": "RunInstances", "Version": "2016-11-15", **self.template.run_params}
        params |= {"InstanceType": instance_type, "MinCount": "1", "MaxCount": "1"}
        has_interface = any(name.startswith("NetworkInterface.") for name in params)
        params["NetworkInterface.1.SubnetId" if has_interface else "SubnetId"] = subnet.id
        if self.spot:
            params["InstanceMarketOptions.MarketType"] = "spot"
        return Call("ec2", "RunInstances", self.region, params, None, caller="autoscaling")

    def resize(self, least, desired, most):
        check_sizes(least, desired, most)
        if desired > self.desired:
            self._next_launch = time.monotonic() + DELAY_SECONDS
        self.least, self.desired, self.most = least, desired, most

    def dismiss(self, instance, cause):
        """Begin to terminate a member, and return the activity."""
        self.leaving[instance.id] = time.monotonic() + DELAY_SECONDS
        self._last_zone = instance.record.availability_zone
        subnet = next(s for s in self.subnets if s.id == instance.record.subnet_id)
        return self._note(f"Terminating EC2 instance: {instance.id}", cause, subnet, "InProgress")

    @property
    def gone(self):
        waited = self.deleted_at and time.monotonic() > self.deleted_at + 2 * DELAY_SECONDS
        return bool(waited and not self.members)

    def act(self, fleet, launch):
        """Take one step towards the desired capacity. `launch` runs a call and gives a machine."""
        self._fire_scheduled()
        staying = []
        for instance in [i for i in self.members if i.id not in self.leaving]:
            if instance.state != "running":
                self.dismiss(instance, "an EC2 health check found it terminated or stopped")
            elif len(staying) >= self.desired:
                self.dismiss(instance, "the actual capacity was above the desired")
            else:
                staying.append(instance)
        for instance in [i for i in self.members if i.id in self.leaving]:
            if instance.state == "terminated":
                self._forget(instance)
            elif time.monotonic() >= self.leaving[instance.id]:
                fleet.terminate(instance)
        if len(self.members) < self.desired and time.monotonic() >= self._next_launch:
            self._launch_one(fleet.prices, launch)

    def _fire_scheduled(self):
        for name, action in sorted(self.scheduled.items(), key=lambda pair: pair[1]["StartTime"]):
            if action["StartTime"] <= datetime.now(UTC):
                del self.scheduled[name]
                least, most = action.get("MinSize", self.least), action.get("MaxSize", self.most)
                desired = action.get("DesiredCapacity", min(max(self.desired, least), most))
                try:
                    self.resize(least, desired, most)
                except AwsError as error:
                    description = f"Executing scheduled action {name}"
                    self._note(description, "it was due", None, "Failed", error.message)

    def _forget(self, instance):
        self.members.remove(instance)
        del self.leaving[instance.id]
        self._next_launch = time.monotonic() + DELAY_SECONDS
        for activity in self.activities:
            if activity["StatusCode"] == "InProgress" and instance.id in activity["Description"]:
                activity.update(StatusCode="Successful", Progress=100, EndTime=datetime.now(UTC))

    def _pools(self, prices):
        def rank(pool):
            instance_type, zone = pool[0], pool[1].availability_zone
            price = prices.spot(instance_type, self.region, zone) if self.spot else 0
            return zone == self._last_zone, price, self.types.index(instance_type), zone

        return sorted(((name, subnet) for name in self.types for subnet in self.subnets), key=rank)

    def _launch_one(self, prices, launch):
        cause = "the actual capacity was below the desired"
        pools, errors = self._pools(prices), {}
        while pools:
            instance_type, subnet = pools.pop(0)
            zone = subnet.availability_zone
            try:
                instance = self._launch_in(instance_type, subnet, launch)
            except AwsError as error:
                errors.setdefault(zone, []).append(error)
                if all(other.availability_zone != zone for _, other in pools):
                    message = self._failure(
                        min(errors[zone], key=lambda e: e.code == "Unsupported")
                    )
                    description = f"Launching a new EC2 instance.  Status Reason: {message}"
                    self._note(description, cause, subnet, "Failed", message)
            else:
                self.members.append(instance)
                description = f"Launching a new EC2 instance: {instance.id}"
                self._note(description, cause, subnet, "Successful")
                return
        self._next_launch = time.monotonic() + RETRY_SECONDS

    def _launch_in(self, instance_type, subnet, launch):
        if self.template.id not in self._ec2.launch_templates:
            message = f"The specified launch template, {self.template.id}, does not exist"
            raise AwsError("InvalidLaunchTemplateId.NotFound", message)
        instance = launch(self.launch_call(instance_type, subnet))
        handed_on = [tag for tag in self.tags if tag.get("PropagateAtLaunch") != "false"]
        instance.record.add_tags(
            {
                **{tag["Key"]: tag.get("Value", "") for tag in handed_on},
                "aws:autoscaling:groupName": self.name,
                "aws:ec2launchtemplate:id": self.template.id,
                "aws:ec2launchtemplate:version": "1",
            }
        )
        return instance

    def _failure(self, error):
        code = "InvalidFleetConfiguration" if error.code == "Unsupported" else error.code
        no_spot = self.spot and code == "InsufficientInstanceCapacity"
        reason = error.message or (NO_SPOT if no_spot else USUAL_MESSAGES.get(code, "Refused"))
        return (
            f"Could not launch {'Spot' if self.spot else 'On-Demand'} Instances. "
            f"{code} - {reason.rstrip('.')}. Launching EC2 instance failed."
        )

    def _note(self, description, cause, subnet, status, message=None):
        now, ended = datetime.now(UTC), status != "InProgress"
        place = subnet and {"Subnet ID": subnet.id, "Availability Zone": subnet.availability_zone}
        activity = {
            "ActivityId": uuid.uuid4(),
            "AutoScalingGroupName": self.name,
            "AutoScalingGroupARN": self.arn,
            "Description": description,
            "Cause": f"At {now:%Y-%m-%dT%H:%M:%SZ} {cause}.",
            "StartTime": now,
            "EndTime": now if ended else None,
            "StatusCode": status,
            "StatusMessage": message,
            "Progress": 100 if ended else 0,
            "Details": json.dumps(place or {}, separators=(",", ":")),
        }
        self.activities.insert(0, activity)
        return activity
