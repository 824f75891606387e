"""The permissions that a call needs, each as (action, resource, condition keys)."""

import re

from tests.rig import policy
from tests.rig.errors import AwsError
from tests.rig.refusals import launch_profile

DENIED = {"ec2": "UnauthorizedOperation", "ssm": "AccessDeniedException"}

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
    "rtb": "route-table",
    "sg": "security-group",
    "subnet": "subnet",
    "vol": "volume",
    "vpc": "vpc",
}
EC2_CREATES = {
    "CreateInternetGateway": ["internet-gateway"],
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
    keys = {f"aws:RequestTag/{key}": value for key, value in tags.items()}
    return {**keys, "aws:TagKeys": list(tags)} if tags else {}


def resource_tags(service, tags):
    return {f"{p}:ResourceTag/{k}": v for p in ("aws", service) for k, v in tags.items()}


def pass_role(role):
    return "iam:PassRole", role.arn, {"iam:PassedToService": "ec2.amazonaws.com"}


def any_resource(call, account):
    if call.action != "GetCallerIdentity":
        yield f"{call.service}:{call.action}", "*", {}


def s3(call, account):
    action = f"s3:{S3_ACTIONS.get(call.action, call.action)}"
    if call.action == "ListBuckets":
        yield action, "*", {}
        return
    for key in call.params.get("Keys") or [call.params["Key"]]:
        arn = f"arn:aws:s3:::{call.params['Bucket']}" + (f"/{key}" if key else "")
        yield action, arn, {"s3:prefix": call.params.get("prefix")}


def ssm(call, account):
    names = call.params.get("Names") or call.values("Name|Path")
    if not names:
        yield from any_resource(call, account)
    for name in names:
        owner = "" if name.startswith("/aws/") else account.id
        arn = f"arn:aws:ssm:{call.region}:{owner}:parameter/{name.lstrip('/')}"
        yield f"ssm:{call.action}", arn, {}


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
    arn = existing.arn if existing else f"arn:aws:iam::{account.id}:{kind}{path}{name}"
    held = existing.tags if existing else []  # A dict for a role, a list for a profile.
    tags = {t["Key"]: t["Value"] for t in (held.values() if isinstance(held, dict) else held)}
    requested = request_tags(call, "Tags.member")
    yield f"iam:{call.action}", arn, {**requested, **resource_tags("iam", tags)}
    if requested and call.action.startswith("Create"):
        yield f"iam:Tag{call.action.removeprefix('Create')}", arn, requested
    if call.action == "AddRoleToInstanceProfile" and call.params["RoleName"] in roles:
        yield pass_role(roles[call.params["RoleName"]])


def ec2(call, account):
    needs = [] if call.action.startswith("Describe") else list(ec2_resources(call, account))
    return needs or any_resource(call, account)


def ec2_resources(call, account):
    action = f"ec2:{call.action}"
    prefix = f"arn:aws:ec2:{call.region}:{account.id}"
    # A route's target is not a resource of the call.
    for name in call.values(r"(?!GatewayId).*Id(\.\d+)?"):
        if kind := EC2_KINDS.get(name.partition("-")[0]):
            tags = resource_tags("ec2", account.ec2(call.region).tags.get(name, {}))
            yield action, f"{prefix}:{kind}/{name}", {**tags, **request_tags(call, "Tag")}

    tagged = {
        kind: request_tags(call, name.replace("ResourceType", "Tag"))
        for name, kind in call.params.items()
        if name.endswith(".ResourceType")
    }
    for kind in EC2_CREATES.get(call.action, []):
        keys = dict(tagged.get(kind, {}))
        if kind == "instance":
            keys["ec2:InstanceType"] = call.params.get("InstanceType")
            keys["ec2:MetadataHttpTokens"] = call.params.get("MetadataOptions.HttpTokens")
        yield action, f"{prefix}:{kind}/*", keys
    for kind, keys in tagged.items():
        yield "ec2:CreateTags", f"{prefix}:{kind}/*", {**keys, "ec2:CreateAction": call.action}

    if call.action == "RunInstances":
        yield action, f"arn:aws:ec2:{call.region}::image/{call.params.get('ImageId')}", {}
        if profile := launch_profile(call, account.iam):
            yield from map(pass_role, profile.roles)


NEEDS = {"ec2": ec2, "iam": iam, "s3": s3, "ssm": ssm}
