"""The on-demand instance, launched as the first type and in the first zone that has room."""

import json
from collections import defaultdict
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from cloudtrain.aws_errors import code_of, message_of, tolerating
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra import boot
from cloudtrain.infra.cloud import Cloud
from cloudtrain.transfer.manifest import hash_block
from cloudtrain.waiting import attempts

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

_TRY_ELSEWHERE = {
    "InsufficientFreeAddressesInSubnet": "no free address",
    "InsufficientInstanceCapacity": "no capacity",
    "UnfulfillableCapacity": "no capacity",
    "Unsupported": "not offered there",
}


class NoRoomError(CloudtrainError):
    """Another region may have room."""


def find(cloud: Cloud) -> "list[InstanceTypeDef]":
    """Ours, the living first."""
    pages = cloud.ec2.get_paginator("describe_instances").paginate(Filters=cloud.ours)
    found = [i for page in pages for group in page["Reservations"] for i in group["Instances"]]
    return sorted(found, key=is_gone)


def is_gone(instance: "InstanceTypeDef") -> bool:
    return instance["State"]["Name"] in ("shutting-down", "terminated")


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    for existing in find(cloud):
        return {"instance": existing["InstanceId"]}
    subnets, family_names = json.loads(inputs["subnets"]), {"g": "G and VT", "p": "P"}
    failures: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, zone in json.loads(inputs["places"]):
        family = family_names.get(kind[0], "Standard")
        quota = f'over your quota; raise "Running On-Demand {family} instances" in Service Quotas'
        # A quota holds for the whole region, so no other zone can help.
        if zone not in subnets or kind in failures.get(quota, ()):
            continue
        try:
            return {"instance": _launch(cloud, inputs, kind, subnets[zone])}
        except ClientError as error:
            causes = _TRY_ELSEWHERE | {"VcpuLimitExceeded": quota}
            if code_of(error) not in causes:
                raise
            failures[causes[code_of(error)]][kind].append(zone)
    raise NoRoomError(
        "\n".join(
            f"  {cause}:"
            + "".join(f"\n    {k} in {', '.join(zones)}" for k, zones in kinds.items())
            for cause, kinds in failures.items()
        )
    )


def delete(cloud: Cloud) -> None:
    for _ in attempts(1200, "The instance is still shutting down. Run `cloudtrain down` again."):
        found = find(cloud)
        if living := [instance["InstanceId"] for instance in found if not is_gone(instance)]:
            with tolerating("InvalidInstanceID.NotFound"):
                cloud.ec2.terminate_instances(InstanceIds=living)
        elif all(instance["State"]["Name"] == "terminated" for instance in found):
            return


def _launch(cloud: Cloud, inputs: dict[str, str], kind: str, subnet: str) -> str:
    user_data = boot.user_data(cloud, inputs["public_key"], inputs["idle"])
    for _ in attempts(120, "AWS does not know the new role or group yet. Run `up` again."):
        try:
            return cloud.ec2_once.run_instances(
                # The same after a crash, so that a launch is never made twice.
                ClientToken=hash_block(f"{cloud.name} {kind} {subnet}".encode()).hex(),
                ImageId=inputs["image"],
                InstanceType=kind,  # type: ignore[arg-type]
                MinCount=1,
                MaxCount=1,
                UserData=user_data,
                IamInstanceProfile={"Name": cloud.name},
                InstanceInitiatedShutdownBehavior="stop",
                MetadataOptions={"HttpTokens": "required", "HttpEndpoint": "enabled"},
                NetworkInterfaces=[
                    {
                        "DeviceIndex": 0,
                        "SubnetId": subnet,
                        "Groups": [inputs["group"]],
                        "AssociatePublicIpAddress": True,
                    }
                ],
                BlockDeviceMappings=[
                    {
                        "DeviceName": inputs["root_device"],
                        "Ebs": {
                            "VolumeSize": int(inputs["disk"]),
                            "VolumeType": "gp3",
                            "Encrypted": True,
                            "DeleteOnTermination": True,
                        },
                    }
                ],
                TagSpecifications=cloud.tagged("instance", "volume"),
            )["Instances"][0]["InstanceId"]
        except ClientError as error:
            if not _passes(error):
                raise
            for existing in find(cloud):
                return existing["InstanceId"]
    raise AssertionError


def _passes(error: ClientError) -> bool:
    """Whether the error goes away as news spreads inside AWS."""
    code = code_of(error)
    if code == "InvalidParameterValue":
        return "profile" in message_of(error).lower()
    passing = ("RequestLimitExceeded", "IdempotentParameterMismatch", "InternalError")
    return code in (*passing, "InvalidGroup.NotFound", "InvalidSubnetID.NotFound")
