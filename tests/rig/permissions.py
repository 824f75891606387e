"""The permissions that a call needs, each as (action, resource, condition keys)."""

import re

from tests.rig import policy, regions, wire
from tests.rig.autoscaling import group_of
from tests.rig.errors import AwsError
from tests.rig.group import Group
from tests.rig.refusals import launch_profile

DENIED = {
    "ec2": "UnauthorizedOperation",
    **dict.fromkeys(["pricing", "servicequotas", "ssm"], "AccessDeniedException"),
}
AUTOSCALING = "autoscaling.amazonaws.com"

# Operations whose permission has another name.
S3_ACTIONS = {
    "CompleteMultipartUpload": "PutObject",
    "CreateMultipartUpload": "PutObject",
    "DeleteBucketEncryption": "PutEncryptionConfiguration",
    "DeleteBucketLifecycleConfiguration": "PutLifecycleConfiguration",
    "DeleteBucketTagging": "PutBucketTagging",
    "DeleteObjects": "DeleteObject",
    "DeletePublicAccessBlock": "PutBucketPublicAccessBlock",
    "GetBucketEncryption": "GetEncryptionConfiguration",
    "GetBucketLifecycleConfiguration": "GetLifecycleConfiguration",
    "GetPublicAccessBlock": "GetBucketPublicAccessBlock",
    "HeadBucket": "ListBucket",
    "HeadObject": "GetObject",
    "ListBuckets": "ListAllMyBuckets",
    "ListMultipartUploads": "ListBucketMultipartUploads",
    "ListObjectVersions": "ListBucketVersions",
    "ListObjects": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "ListParts": "ListMultipartUploadParts",
    "PutBucketEncryption": "PutEncryptionConfiguration",
    "PutBucketLifecycleConfiguration": "PutLifecycleConfiguration",
    "PutPublicAccessBlock": "PutBucketPublicAccessBlock",
    "UploadPart": "PutObject",
}
EC2_KINDS = {
    "i": "instance",
    "igw": "internet-gateway",
    "lt": "launch-template",
    "rtb": "route-table",
    "sg": "security-group",
    "subnet": "subnet",
    "vol": "volume",
    "vpc": "vpc",
}
EC2_CREATES = {
    "CreateInternetGateway": ["internet-gateway"],
    "CreateLaunchTemplate": ["launch-template"],
    "CreatePlacementGroup": ["placement-group"],
    "CreateRouteTable": ["route-table"],
    "CreateSecurityGroup": ["security-group"],
    "CreateSubnet": ["subnet"],
    "CreateVpc": ["vpc"],
    "RunInstances": ["instance", "volume", "network-interface"],
}


def check(call, account, policies):
    needs = NEEDS.get(call.service, any_resource)
    for action, resource, keys in needs(call, account):
        keys = {"aws:RequestedRegion": call.region, **keys}
        if not policy.allows(policies, action, resource, keys):
            message = f"{call.caller} is not authorized to perform: {action} on: {resource}"
            raise AwsError(DENIED.get(call.service, "AccessDenied"), message)


def request_tags(call, prefix):
    tags = {
        key: call.params.get(name.removesuffix("Key") + "Value", "")
        for name, key in call.params.items()
        if re.fullmatch(rf"{re.escape(prefix)}\.\d+\.Key", name)
    }
    return tag_keys(tags)


def tag_keys(tags):
    keys = {f"aws:RequestTag/{key}": value for key, value in tags.items()}
    return {**keys, "aws:TagKeys": list(tags)} if tags else {}


def resource_tags(service, tags):
    return {f"{p}:ResourceTag/{k}": v for p in ("aws", service) for k, v in tags.items()}


def pass_role(call, role):
    return "iam:PassRole", role.arn, {"iam:PassedToService": f"ec2.{regions.domain(call.region)}"}


def any_resource(call, account):
    if call.action != "GetCallerIdentity":
        yield f"{call.service}:{call.action}", "*", {}


def s3(call, account):
    action = f"s3:{S3_ACTIONS.get(call.action, call.action)}"
    if call.action == "ListBuckets":
        yield action, "*", {}
        return
    for key in call.params.get("Keys") or [call.params["Key"]]:
        arn = account.arn("s3", "", call.params["Bucket"] + (f"/{key}" if key else ""), owner="")
        yield action, arn, {"s3:prefix": call.params.get("prefix")}


def ssm(call, account):
    names = call.params.get("Names") or call.values("Name|Path|ResourceId")
    if not names:
        yield from any_resource(call, account)
    requested = tag_keys({tag["Key"]: tag["Value"] for tag in call.params.get("Tags", [])})
    for name in names:
        owner = "" if name.startswith("/aws/") else account.id
        arn = account.arn("ssm", call.region, f"parameter/{name.lstrip('/')}", owner)
        keys = {**requested, **resource_tags("ssm", account.parameter_tags(call.region, name))}
        yield f"ssm:{call.action}", arn, keys
        if requested:
            yield "ssm:AddTagsToResource", arn, keys


def servicequotas(call, account):
    quota = f"{call.params.get('ServiceCode')}/{call.params.get('QuotaCode')}"
    keys = {"servicequotas:service": call.params.get("ServiceCode")}
    yield f"servicequotas:{call.action}", account.arn("servicequotas", call.region, quota), keys


def autoscaling(call, account):
    action, name = f"autoscaling:{call.action}", call.params.get("AutoScalingGroupName", "*")
    if call.action.startswith("Describe"):
        yield action, "*", {}
    elif call.action == "CreateAutoScalingGroup":
        request = wire.nested(call.params)
        tags = {tag["Key"]: tag.get("Value", "") for tag in request.get("Tags") or []}
        keys = {**tag_keys(tags), **resource_tags("autoscaling", tags)}
        yield action, account.group_arn(call.region, name), keys
        yield from group_launches(Group(account, call.region, request), account)
    elif group := group_of(call, account):
        yield action, group.arn, resource_tags("autoscaling", group.tag_values)
    else:
        yield action, account.group_arn(call.region, name), {}


def group_launches(group, account):
    """A group launches under a role of AWS's, so its maker is checked once, in a dry run."""
    if not account.has_autoscaling_role:
        role = f"role/aws-service-role/{AUTOSCALING}/AWSServiceRoleForAutoScaling"
        keys = {"iam:AWSServiceName": AUTOSCALING}
        yield "iam:CreateServiceLinkedRole", account.arn("iam", "", role), keys
    for instance_type in group.types:
        launch = group.launch_call(instance_type, group.subnets[0])
        launch.params["LaunchTemplate.LaunchTemplateId"] = group.template.id
        yield from ec2_resources(launch, account)


def iam(call, account):
    roles = {role.name: role for role in account.iam.roles.values()}
    profiles = {profile.name: profile for profile in account.iam.instance_profiles.values()}
    if name := call.params.get("InstanceProfileName"):
        kind, existing = "instance-profile", profiles.get(name)
    elif name := call.params.get("RoleName"):
        kind, existing = "role", roles.get(name)
    else:
        yield from any_resource(call, account)
        return
    path = call.params.get("Path", "/")
    arn = existing.arn if existing else account.arn("iam", "", f"{kind}{path}{name}")
    held = existing.tags if existing else []  # A dict for a role, a list for a profile.
    tags = {t["Key"]: t["Value"] for t in (held.values() if isinstance(held, dict) else held)}
    requested = request_tags(call, "Tags.member")
    yield f"iam:{call.action}", arn, {**requested, **resource_tags("iam", tags)}
    if requested and call.action.startswith("Create"):
        yield f"iam:Tag{call.action.removeprefix('Create')}", arn, requested
    if call.action == "AddRoleToInstanceProfile" and call.params["RoleName"] in roles:
        yield pass_role(call, roles[call.params["RoleName"]])


def ec2(call, account):
    needs = [] if call.action.startswith("Describe") else list(ec2_resources(call, account))
    return needs or any_resource(call, account)


def ec2_resources(call, account):
    action = f"ec2:{call.action}"
    prefix = f"arn:{account.partition}:ec2:{call.region}:{account.id}"
    # A route's target is not a resource of the call, nor is what a template holds.
    names = call.values(r"(?!GatewayId|LaunchTemplateData).*Id(\.\d+)?")
    if "LaunchTemplateName" in call.params and call.action != "CreateLaunchTemplate":
        template = account.template(call.region, call.params)
        names.append(template.id if template else "lt-unknown")
    for name in names:
        if kind := EC2_KINDS.get(name.partition("-")[0]):
            tags = resource_tags("ec2", account.ec2(call.region).tags.get(name, {}))
            yield action, f"{prefix}:{kind}/{name}", {**tags, **request_tags(call, "Tag")}

    if call.action == "DeletePlacementGroup":
        group = account.placement_groups.get((call.region, name := call.params["GroupName"]))
        tags = resource_tags("ec2", group.tags if group else {})
        yield action, f"{prefix}:placement-group/{name}", tags

    tagged = {
        kind: request_tags(call, name.replace("ResourceType", "Tag"))
        for name, kind in call.params.items()
        if re.fullmatch(r"TagSpecification\.\d+\.ResourceType", name)
    }
    # A spot request is checked only if it is to be tagged.
    for kind in [*EC2_CREATES.get(call.action, []), *tagged.keys() & {"spot-instances-request"}]:
        keys = dict(tagged.get(kind, {}))
        if kind == "instance":
            keys["ec2:InstanceType"] = call.params.get("InstanceType")
            keys["ec2:MetadataHttpTokens"] = call.params.get("MetadataOptions.HttpTokens")
        yield action, f"{prefix}:{kind}/*", keys
    for kind, keys in tagged.items():
        yield "ec2:CreateTags", f"{prefix}:{kind}/*", {**keys, "ec2:CreateAction": call.action}

    if call.action == "RunInstances":
        image = f"image/{call.params.get('ImageId')}"
        yield action, account.arn("ec2", call.region, image, owner=""), {}
        if profile := launch_profile(call, account.iam):
            yield from (pass_role(call, role) for role in profile.roles)


NEEDS = {needs.__name__: needs for needs in (autoscaling, ec2, iam, s3, servicequotas, ssm)}
