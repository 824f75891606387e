"""The on-demand instances, launched as the first type and in the first zone with room for all."""

import json
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from cloudtrain.basics.aws_errors import code_of, message_of, tolerating
from cloudtrain.basics.waiting import attempts
from cloudtrain.infra import boot
from cloudtrain.infra.cloud import Cloud, instances
from cloudtrain.infra.failover import CAUSES, QUOTA, Attempt, NoRoomError
from cloudtrain.transfer.manifest import hash_block

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef


def find(cloud: Cloud) -> "list[InstanceTypeDef]":
    """Ours: the living first, and then the newest."""
    found = instances(cloud.ec2, cloud.ours)
    return sorted(found, key=lambda each: (is_gone(each), -each["LaunchTime"].timestamp()))


def is_gone(instance: "InstanceTypeDef") -> bool:
    return instance["State"]["Name"] in ("shutting-down", "terminated")


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    subnets, tried, nodes = json.loads(inputs["subnets"]), list[Attempt](), int(inputs["nodes"])
    living = [each for each in find(cloud) if not is_gone(each)]
    if living and _all_or_none(cloud, [each["InstanceId"] for each in living], nodes):
        return {"type": living[0]["InstanceType"], "tried": "[]"}
    for kind, zone in json.loads(inputs["places"]):
        # A quota holds for the whole region, so no other zone can help.
        if zone not in subnets or any((a.type, a.cause) == (kind, QUOTA) for a in tried):
            continue
        try:
            made = _launch(cloud, inputs, kind, subnets[zone])
        except ClientError as error:
            if code_of(error) not in CAUSES:
                raise
            tried.append(Attempt(kind, zone, CAUSES[code_of(error)]))
        else:
            if _all_or_none(cloud, made, nodes):
                return {"type": kind, "tried": json.dumps(tried)}
            tried.append(Attempt(kind, zone, f"room for only some of the {nodes} nodes"))
    raise NoRoomError(tried)


def _all_or_none(cloud: Cloud, made: list[str], nodes: int) -> bool:
    """AWS may accept a launch, and then find no host for one of its instances."""
    if nodes == 1:
        return True
    late = "The instances do not start. Run `cloudtrain up` again, or `cloudtrain down`."
    for _ in attempts(600, late):
        ours = [each for each in find(cloud) if each["InstanceId"] in made]
        if len(ours) == len(made) and (len(made) < nodes or any(map(is_gone, ours))):
            delete(cloud)
            return False
        if len(ours) == nodes and all(each["State"]["Name"] != "pending" for each in ours):
            break
    return True


def delete(cloud: Cloud) -> None:
    for _ in attempts(1200, "The instance is still shutting down. Run `cloudtrain down` again."):
        found = find(cloud)
        if living := [instance["InstanceId"] for instance in found if not is_gone(instance)]:
            with tolerating("InvalidInstanceID.NotFound"):
                cloud.ec2.terminate_instances(InstanceIds=living)
        elif all(instance["State"]["Name"] == "terminated" for instance in found):
            return


def safeguards(root_device: str, gigabytes: int) -> dict[str, Any]:
    """The part of a launch that an organisation's rules are likely to ask about."""
    disk = {"VolumeSize": gigabytes, "VolumeType": "gp3", "Encrypted": True}
    return {
        "MetadataOptions": {"HttpTokens": "required", "HttpEndpoint": "enabled"},
        "BlockDeviceMappings": [
            {"DeviceName": root_device, "Ebs": {**disk, "DeleteOnTermination": True}}
        ],
    }


def specification(cloud: Cloud, inputs: dict[str, str], **interface: str) -> dict[str, Any]:
    """What a launch and a launch template have in common."""
    interfaces = {"DeviceIndex": 0, "Groups": [inputs["group"]], "AssociatePublicIpAddress": True}
    return {
        "ImageId": inputs["image"],
        "IamInstanceProfile": {"Name": cloud.name},
        "NetworkInterfaces": [{**interfaces, "DeleteOnTermination": True, **interface}],
        **safeguards(inputs["root_device"], int(inputs["disk"])),
        "TagSpecifications": cloud.tagged("instance", "volume"),
    }


def _launch(cloud: Cloud, inputs: dict[str, str], kind: str, subnet: str) -> list[str]:
    user_data, nodes = boot.user_data(cloud, inputs, spot=False), int(inputs["nodes"])
    together: Any = {"Placement": {"GroupName": cloud.name}} if nodes > 1 else {}
    for _ in attempts(120, "AWS does not know the new role yet. Run `cloudtrain up` again."):
        try:
            made = cloud.ec2_once.run_instances(
                # The same after a crash, so that a launch is never made twice.
                ClientToken=hash_block(f"{cloud.name} {kind} {subnet}".encode()).hex(),
                InstanceType=kind,  # type: ignore[arg-type]
                MinCount=nodes,
                MaxCount=nodes,
                UserData=user_data,
                InstanceInitiatedShutdownBehavior="stop",
                **specification(cloud, inputs, SubnetId=subnet),
                **together,
            )
            return [each["InstanceId"] for each in made["Instances"]]
        except ClientError as error:
            if not _passes(error):
                raise
            if living := [each["InstanceId"] for each in find(cloud) if not is_gone(each)]:
                return living
    raise AssertionError


def _passes(error: ClientError) -> bool:
    """Whether the error goes away as news spreads inside AWS."""
    code = code_of(error)
    if code == "InvalidParameterValue":
        return "profile" in message_of(error).lower()
    passing = ("RequestLimitExceeded", "IdempotentParameterMismatch", "InternalError")
    unknown = ("InvalidGroup.NotFound", "InvalidSubnetID.NotFound", "InvalidPlacementGroup.Unknown")
    return code in (*passing, *unknown)
