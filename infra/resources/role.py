"""The machine's role and instance profile, which can reach its own bucket and nothing else."""

import json
from functools import partial

from cloudtrain.aws_errors import tolerating
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources.patience import patiently

_POLICY = "own-bucket"


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    iam, name, bucket = cloud.iam, cloud.name, f"arn:{cloud.partition}:s3:::{cloud.name}"
    service = "ec2.amazonaws.com.cn" if cloud.in_china else "ec2.amazonaws.com"
    trust = _policy(Action="sts:AssumeRole", Principal={"Service": service})
    access = _policy(
        Action=["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"],
        Resource=[bucket, f"{bucket}/*"],
    )
    with tolerating("EntityAlreadyExists"):
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust, Tags=cloud.tags)
    allow = partial(iam.put_role_policy, RoleName=name, PolicyName=_POLICY, PolicyDocument=access)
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
    with tolerating("NoSuchEntity"):
        iam.delete_role_policy(RoleName=name, PolicyName=_POLICY)
    with tolerating("NoSuchEntity"):
        patiently(partial(iam.delete_role, RoleName=name), "DeleteConflict")


def _policy(**statement: object) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})
