"""The security group: SSH from one range of addresses, the nodes among themselves, nothing else."""

from functools import partial
from typing import TYPE_CHECKING, Any

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import instance
from cloudtrain.infra.resources.patience import patiently

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import SecurityGroupTypeDef


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    """Until `admit`, it lets in only the other nodes."""
    group = _find_or_make(cloud, inputs)
    if int(inputs["nodes"]) > 1:
        rules: list[Any] = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}]
        allow = partial(cloud.ec2.authorize_security_group_ingress, GroupId=group)
        with tolerating("InvalidPermission.Duplicate"):
            patiently(lambda: allow(IpPermissions=rules), "InvalidGroup.NotFound")
    return {"group": group}


def _find_or_make(cloud: Cloud, inputs: dict[str, str]) -> str:
    for group in _groups(cloud):
        return group["GroupId"]
    made = cloud.ec2.create_security_group(
        GroupName=cloud.name,
        Description="SSH to a cloudtrain machine",
        VpcId=inputs["vpc"],
        TagSpecifications=cloud.tagged("security-group"),
    )
    return made["GroupId"]


def admitted(cloud: Cloud) -> dict[str, set[str]]:
    """By group, the ranges that SSH is open to."""
    return {
        group["GroupId"]: {
            entry["CidrIp"]
            for rule in group["IpPermissions"]
            if rule.get("FromPort") == 22
            for entry in rule["IpRanges"]
        }
        for group in _groups(cloud)
    }


def admit(cloud: Cloud, cidr: str) -> None:
    """Not through Pulumi: the client's address changes, and every command must cope quickly."""
    for name, ranges in admitted(cloud).items():
        if cidr not in ranges:
            with tolerating("InvalidPermission.Duplicate"):
                cloud.ec2.authorize_security_group_ingress(GroupId=name, IpPermissions=_ssh(cidr))
        for old in ranges - {cidr}:
            with tolerating("InvalidPermission.NotFound"):
                cloud.ec2.revoke_security_group_ingress(GroupId=name, IpPermissions=_ssh(old))


def delete(cloud: Cloud) -> None:
    def remove(name: str) -> None:
        # An instance that listings don't show yet still holds its group, and is found that way.
        instance.delete(cloud)
        cloud.ec2.delete_security_group(GroupId=name)

    for group in _groups(cloud):
        with tolerating("InvalidGroup.NotFound"):
            patiently(partial(remove, group["GroupId"]), "DependencyViolation")


def _groups(cloud: Cloud) -> "list[SecurityGroupTypeDef]":
    return cloud.ec2.describe_security_groups(Filters=cloud.ours)["SecurityGroups"]


def _ssh(cidr: str) -> list[Any]:
    return [{"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": cidr}]}]
