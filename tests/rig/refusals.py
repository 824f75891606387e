"""What AWS refuses and moto accepts."""

import base64
import re

from moto.ec2.models.instance_types import INSTANCE_TYPES

from tests.rig import regions
from tests.rig.account import live_instances, security_groups
from tests.rig.errors import AwsError

SUBNET = r"(NetworkInterface\.\d+\.)?SubnetId"
GROUPS = r"(NetworkInterface\.\d+\.)?SecurityGroupId\.\d+"
GROUP_TEXT = r"[a-zA-Z0-9 ._\-:/()#,@\[\]+=&;{}!$*]{0,255}"
USER_DATA_LIMIT = 16384
PARAMETER_LIMIT = 4096
TAGGED_AT_LAUNCH = {"instance", "volume", "network-interface", "spot-instances-request"}


def check(call, account):
    if refuse := CHECKS.get(call.action):
        refuse(call, account.ec2(call.region), account.iam)


def check_bucket_region(call, account):
    bucket = account.s3.buckets.get(call.params.get("Bucket")) if call.service == "s3" else None
    if bucket and bucket.region_name != call.region:
        message = f"the region '{call.region}' is wrong; expecting '{bucket.region_name}'"
        hint = {"x-amz-bucket-region": bucket.region_name}
        raise AwsError("AuthorizationHeaderMalformed", message, headers=hint)


def check_parameter(call):
    standard = call.params.get("Tier", "Standard") == "Standard"
    if standard and len(call.params["Value"].encode()) > PARAMETER_LIMIT:
        message = (
            f"Standard tier parameters support a maximum value of {PARAMETER_LIMIT} characters"
        )
        raise AwsError("ValidationException", message)


def unknown_instance(name):
    return AwsError("InvalidInstanceID.NotFound", f"The instance ID '{name}' does not exist")


def launch_subnet(call, ec2):
    subnets = {subnet.id: subnet for subnet in ec2.describe_subnets()}
    return subnets.get(call.value(SUBNET))


def launch_zone(call, ec2):
    if subnet := launch_subnet(call, ec2):
        return subnet.availability_zone
    return call.params.get("Placement.AvailabilityZone", f"{call.region}a")


def launch_profile(call, iam):
    wanted = call.value(r"IamInstanceProfile\.(Name|Arn)")
    return next((p for p in iam.instance_profiles.values() if wanted in (p.name, p.arn)), None)


def root_mapping(call):
    """The prefix of the root volume's parameters, if the call has any."""
    for name, value in call.params.items():
        if name.endswith(".DeviceName") and value == "/dev/sda1":
            return name.removesuffix(".DeviceName")
    return None


def run_instances(call, ec2, iam):
    params = call.params
    if (image_id := params.get("ImageId")) not in ec2.amis:
        raise AwsError("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
    image = ec2.amis[image_id].image
    check_type(call, ec2, image)
    check_network(call, ec2)

    size = int(params.get(f"{root_mapping(call)}.Ebs.VolumeSize", image.size))
    if size < image.size:
        message = f"Volume of size {size}GB is smaller than snapshot, expect size >= {image.size}GB"
        raise AwsError("InvalidBlockDeviceMapping", message)
    if len(base64.b64decode(params.get("UserData", ""))) > USER_DATA_LIMIT:
        raise AwsError("InvalidParameterValue", f"User data is limited to {USER_DATA_LIMIT} bytes")
    if "spot-instances-request" in call.values(r".*\.ResourceType") and not call.wants_spot:
        message = "'spot-instances-request' is not a valid taggable resource type for this launch."
        raise AwsError("InvalidParameterValue", message)
    token = params.get("ClientToken", "")
    if len(token) > 64 or not token.isascii():
        raise AwsError("InvalidParameterValue", "ClientToken is limited to 64 ASCII characters")
    if (key := params.get("KeyName")) and key not in ec2.key_pairs:
        raise AwsError("InvalidKeyPair.NotFound", f"The key pair '{key}' does not exist")
    if (name := call.value(r"IamInstanceProfile\.\w+")) and not launch_profile(call, iam):
        raise AwsError(
            "InvalidParameterValue",
            f"Value ({name}) for parameter iamInstanceProfile.name is invalid. "
            "Invalid IAM Instance Profile name",
        )


def check_type(call, ec2, image):
    name = call.params.get("InstanceType", "m1.small")
    if name not in INSTANCE_TYPES:
        raise AwsError("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
    if image.architecture not in INSTANCE_TYPES[name]["ProcessorInfo"]["SupportedArchitectures"]:
        raise AwsError(
            "InvalidParameterValue",
            "The architecture of the specified instance type does not match "
            f"the architecture '{image.architecture}' of the specified AMI.",
        )
    zone = launch_zone(call, ec2)
    if zone not in regions.offerings(call.region).get(name, []):
        raise AwsError(
            "Unsupported",
            f"Your requested instance type ({name}) is not supported "
            f"in your requested Availability Zone ({zone}).",
        )


def check_network(call, ec2):
    subnet = launch_subnet(call, ec2)
    if (wanted := call.value(SUBNET)) and not subnet:
        raise AwsError("InvalidSubnetID.NotFound", f"The subnet ID '{wanted}' does not exist")
    if call.values(r"NetworkInterface\..*") and not call.values(r".*\.DeviceIndex"):
        raise AwsError("InvalidParameterValue", "Each network interface requires a device index.")
    if call.values(r"NetworkInterface\..*") and call.values(r"SecurityGroupId\.\d+"):
        raise AwsError(
            "InvalidParameterCombination",
            "Network interfaces and an instance-level security groups "
            "may not be specified on the same request",
        )
    for name in call.values(GROUPS):
        if not (group := ec2.get_security_group_from_id(name)):
            raise AwsError("InvalidGroup.NotFound", f"The security group '{name}' does not exist")
        if subnet and group.vpc_id != subnet.vpc_id:
            message = f"Security group {name} and subnet {subnet.id} belong to different networks."
            raise AwsError("InvalidParameter", message)


def create_template(call, ec2, iam):
    if not re.fullmatch(r"[a-zA-Z0-9().\-/_]{3,128}", call.params["LaunchTemplateName"]):
        raise AwsError("InvalidLaunchTemplateName.MalformedException", "The name is invalid.")
    try:
        # boto3 encodes the user data of RunInstances, but not this.
        data = base64.b64decode(call.params.get("LaunchTemplateData.UserData", ""), validate=True)
    except ValueError:
        raise AwsError("InvalidUserData.Malformed", "Invalid BASE64 encoding.") from None
    if len(data) > USER_DATA_LIMIT:
        message = f"User data is limited to {USER_DATA_LIMIT} bytes."
        raise AwsError("InvalidUserData.Malformed", message)
    for kind in set(call.values(r"LaunchTemplateData\..*\.ResourceType")) - TAGGED_AT_LAUNCH:
        raise AwsError("InvalidParameterValue", f"'{kind}' is not a valid taggable resource type.")


def change_state(call, ec2, iam):
    known = {instance.id: instance for instance in ec2.all_instances()}
    for name in call.values(r"InstanceId\.\d+"):
        if name not in known:
            raise unknown_instance(name)
        state = known[name].state
        if (state in ("shutting-down", "terminated") and call.action != "TerminateInstances") or (
            state == "stopped" and call.action == "RebootInstances"
        ):
            raise AwsError("IncorrectInstanceState", f"The instance '{name}' is {state}.")
        if call.action == "StopInstances" and known[name].lifecycle == "spot":
            message = f"You can't stop the Spot Instance '{name}': its request is a one-time one."
            raise AwsError("UnsupportedOperation", message)


def describe_group(call, ec2, iam):
    for text in call.values(r"GroupName|.*Description"):
        if not re.fullmatch(GROUP_TEXT, text):
            message = f"Value ({text}) is invalid. Valid values match {GROUP_TEXT}"
            raise AwsError("InvalidParameterValue", message)


def refuse_if_used(name, used):
    if name in used:
        raise AwsError("DependencyViolation", f"resource {name} has a dependent object")


def delete_group(call, ec2, iam):
    groups = [group for i in live_instances(ec2) for group in i.nics[0].group_set]
    refuse_if_used(call.value("GroupId|GroupName"), [n for g in groups for n in (g.id, g.name)])


def delete_subnet(call, ec2, iam):
    refuse_if_used(call.params["SubnetId"], [i.subnet_id for i in live_instances(ec2)])


def detach_gateway(call, ec2, iam):
    refuse_if_used(call.params["VpcId"], [i.vpc_id for i in live_instances(ec2) if i.public_ip])


def delete_vpc(call, ec2, iam):
    used = [group.vpc_id for group in security_groups(ec2) if group.name != "default"]
    used += [gateway.vpc.id for gateway in ec2.internet_gateways.values() if gateway.vpc]
    refuse_if_used(call.params["VpcId"], used)


CHECKS = {
    "AuthorizeSecurityGroupIngress": describe_group,
    "CreateLaunchTemplate": create_template,
    "CreateSecurityGroup": describe_group,
    "DeleteSecurityGroup": delete_group,
    "DeleteSubnet": delete_subnet,
    "DeleteVpc": delete_vpc,
    "DetachInternetGateway": detach_gateway,
    "RebootInstances": change_state,
    "RunInstances": run_instances,
    "StartInstances": change_state,
    "StopInstances": change_state,
    "TerminateInstances": change_state,
}
