"""The machine's role and instance profile, which can reach only what is the project's."""

import json
import re
from functools import partial

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.infra import s3_links
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import secrets
from cloudtrain.infra.resources.patience import patiently

_OWN, _DATA = "own", "data"


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    iam, name, arn = cloud.iam, cloud.name, f"arn:{cloud.partition}"
    service = "ec2.amazonaws.com.cn" if cloud.in_china else "ec2.amazonaws.com"
    trust = _policy({"Action": "sts:AssumeRole", "Principal": {"Service": service}})
    storage = ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
    grants = [_grant(storage, f"{arn}:s3:::{name}", f"{arn}:s3:::{name}/*")]
    if inputs["spot"]:
        group = f"{arn}:autoscaling:{cloud.region}:*:autoScalingGroup:*:autoScalingGroupName/{name}"
        parameters = f"{arn}:ssm:{cloud.region}:*:parameter{secrets.path(cloud)}"
        grants += [
            _grant(["autoscaling:TerminateInstanceInAutoScalingGroup"], group),
            _grant(["ssm:GetParametersByPath"], parameters, f"{parameters}/*"),
            _grant(["ec2:DescribeSpotPriceHistory"], "*"),
        ]
    access = _policy(*grants)
    with tolerating("EntityAlreadyExists"):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust, Tags=cloud.tags)
    allow = partial(iam.put_role_policy, RoleName=name, PolicyName=_OWN, PolicyDocument=access)
    patiently(allow, "NoSuchEntity")
    with tolerating("EntityAlreadyExists"):
        iam.create_instance_profile(InstanceProfileName=name, Tags=cloud.tags)
    # A profile holds one role, so this error means that it has ours.
    with tolerating("LimitExceeded"):
        add = partial(iam.add_role_to_instance_profile, InstanceProfileName=name, RoleName=name)
        patiently(add, "NoSuchEntity")
    return {}


def delete(cloud: Cloud) -> None:
    iam, name = cloud.iam, cloud.name
    with tolerating("NoSuchEntity"):
        if iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
            iam.remove_role_from_instance_profile(InstanceProfileName=name, RoleName=name)
        iam.delete_instance_profile(InstanceProfileName=name)
    for policy in (_OWN, _DATA):
        _withdraw(cloud, policy)
    with tolerating("NoSuchEntity"):
        patiently(partial(iam.delete_role, RoleName=name), "DeleteConflict")


def allow_reading(cloud: Cloud, addresses: list[str]) -> None:
    """Let a replacement read the `s3://` data by itself, and no other."""
    grants = []
    for address in addresses:
        # These stand for themselves in a key, but not in a policy.
        bucket, key, folder = s3_links.split(re.sub(r"[*?$]", r"${\g<0>}", address))
        arn = f"arn:{cloud.partition}:s3:::{bucket}"
        grants += [_grant(["s3:ListBucket"], arn)]
        grants += [_grant(["s3:GetObject"], f"{arn}/{key}", f"{arn}/{folder}*")]
    if grants:
        document = _policy(*grants)
        cloud.iam.put_role_policy(RoleName=cloud.name, PolicyName=_DATA, PolicyDocument=document)
    else:
        _withdraw(cloud, _DATA)


def _withdraw(cloud: Cloud, policy: str) -> None:
    with tolerating("NoSuchEntity"):
        cloud.iam.delete_role_policy(RoleName=cloud.name, PolicyName=policy)


def _grant(actions: list[str], *resources: str) -> dict[str, object]:
    return {"Action": actions, "Resource": resources}


def _policy(*statements: dict[str, object]) -> str:
    allowed = [{"Effect": "Allow", **statement} for statement in statements]
    return json.dumps({"Version": "2012-10-17", "Statement": allowed})
