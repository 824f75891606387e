"""Public subnets: the default VPC's, or those of a VPC of our own where that won't do."""

import json
from functools import partial

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.basics.waiting import attempts
from cloudtrain.infra.cloud import Cloud, where
from cloudtrain.infra.resources.patience import patiently


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    zones = json.loads(inputs["zones"])
    vpc, subnets = _default(cloud, zones) or patiently(lambda: _own(cloud, zones), ".NotFound")
    return {"vpc": vpc, "subnets": json.dumps(subnets)}


def delete(cloud: Cloud) -> None:
    ec2 = cloud.ec2
    for subnet in ec2.describe_subnets(Filters=cloud.ours)["Subnets"]:
        with tolerating("InvalidSubnetID.NotFound"):
            patiently(
                partial(ec2.delete_subnet, SubnetId=subnet["SubnetId"]), "DependencyViolation"
            )
    for gateway in ec2.describe_internet_gateways(Filters=cloud.ours)["InternetGateways"]:
        name = gateway["InternetGatewayId"]
        with tolerating("InvalidInternetGatewayID.NotFound"):
            for attachment in gateway["Attachments"]:
                with tolerating("Gateway.NotAttached"):
                    ec2.detach_internet_gateway(InternetGatewayId=name, VpcId=attachment["VpcId"])
            ec2.delete_internet_gateway(InternetGatewayId=name)
    for vpc in ec2.describe_vpcs(Filters=cloud.ours)["Vpcs"]:
        with tolerating("InvalidVpcID.NotFound"):
            patiently(partial(ec2.delete_vpc, VpcId=vpc["VpcId"]), "DependencyViolation")


def _default(cloud: Cloud, zones: list[str]) -> tuple[str, dict[str, str]] | None:
    found = cloud.ec2.describe_subnets(Filters=where({"default-for-az": "true"}))["Subnets"]
    subnets = {
        s["AvailabilityZone"]: s["SubnetId"] for s in found if s["AvailabilityZone"] in zones
    }
    if subnets and _main_routes(cloud, found[0]["VpcId"])[1]:
        return found[0]["VpcId"], subnets
    return None


def _own(cloud: Cloud, zones: list[str]) -> tuple[str, dict[str, str]]:
    ec2 = cloud.ec2
    vpcs = ec2.describe_vpcs(Filters=cloud.ours)["Vpcs"] or [
        ec2.create_vpc(CidrBlock="10.0.0.0/16", TagSpecifications=cloud.tagged("vpc"))["Vpc"]
    ]
    gateways = ec2.describe_internet_gateways(Filters=cloud.ours)["InternetGateways"] or [
        ec2.create_internet_gateway(TagSpecifications=cloud.tagged("internet-gateway"))[
            "InternetGateway"
        ]
    ]
    vpc, gateway = vpcs[0]["VpcId"], gateways[0]["InternetGatewayId"]
    if not gateways[0].get("Attachments"):
        attach = partial(ec2.attach_internet_gateway, InternetGatewayId=gateway, VpcId=vpc)
        patiently(attach, ".NotFound")
    table, public = _main_routes(cloud, vpc)
    if not public:
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)

    found = ec2.describe_subnets(Filters=cloud.ours)["Subnets"]
    subnets = {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in found}
    for zone in set(zones) - subnets.keys():
        subnets[zone] = ec2.create_subnet(
            VpcId=vpc,
            AvailabilityZone=zone,
            CidrBlock=f"10.0.{ord(zone[-1])}.0/24",
            TagSpecifications=cloud.tagged("subnet"),
        )["Subnet"]["SubnetId"]
    return vpc, subnets


def _main_routes(cloud: Cloud, vpc: str) -> tuple[str, bool]:
    """The VPC's main route table, and whether it leads to the internet."""
    main = where({"vpc-id": vpc, "association.main": "true"})
    for _ in attempts(120, f"AWS lists no route table for {vpc}. Try again later."):
        if tables := cloud.ec2.describe_route_tables(Filters=main)["RouteTables"]:
            break
    live = [route for route in tables[0]["Routes"] if route.get("State") == "active"]
    return tables[0]["RouteTableId"], any(r.get("GatewayId", "").startswith("igw-") for r in live)
