"""The rig's prices, quotas, listings and hooks, proved with plain boto3."""

import json
import socket
import time
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest

from tests.rig import Rig
from tests.rig.price_list import PLAIN
from tests.rig.waiting import wait_for
from tests.test_rig import allow, error_of, launch, policy

SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}


def tiers(pricing, service="AmazonEC2", **filters):
    """Every price dimension of every product that matches."""
    terms = [{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in filters.items()]
    pages = pricing.get_paginator("get_products").paginate(ServiceCode=service, Filters=terms)
    return [
        dimension
        for page in pages
        for text in page["PriceList"]
        for term in json.loads(text)["terms"]["OnDemand"].values()
        for dimension in term["priceDimensions"].values()
    ]


def prices(pricing, currency="USD", **filters):
    return [float(tier["pricePerUnit"][currency]) for tier in tiers(pricing, **filters)]


def test_price_list(rig):
    pricing = rig.client("pricing", "eu-central-1")
    t4 = {"regionCode": "us-east-1", "instanceType": "g4dn.xlarge"}
    assert prices(pricing, **t4, **PLAIN) == [0.526]
    for left_out in PLAIN.keys() - {"licenseModel"}:
        assert len(prices(pricing, **t4, **{k: v for k, v in PLAIN.items() if k != left_out})) > 1
    assert len(prices(pricing, regionCode="us-east-1", **PLAIN)) > 100
    for price, listed in (7, [7]), (None, []):
        rig.set_price("g4dn.xlarge", price)
        assert prices(pricing, **t4, **PLAIN) == listed
    out = tiers(pricing, "AWSDataTransfer", fromRegionCode="us-east-1", transferType="AWS Outbound")
    assert {t["endRange"]: float(t["pricePerUnit"]["USD"]) for t in out}["10240"] == 0.09
    assert error_of(prices, pricing=rig.client("pricing", "us-west-2")) == "NoSuchEndpoint"


def test_china_is_priced_in_yuan(tmp_path):
    with Rig(tmp_path, region="cn-north-1") as rig:
        t4 = {"regionCode": "cn-north-1", "instanceType": "g4dn.xlarge", **PLAIN}
        assert prices(rig.client("pricing", "cn-northwest-1"), "CNY", **t4) == [5.223]
        assert error_of(prices, pricing=rig.client("pricing", "us-east-1"), **t4)


def test_spot_prices(rig):
    rig.set_spot_price(0.3, zone="us-east-1b")
    pages = (
        rig.client("ec2")
        .get_paginator("describe_spot_price_history")
        .paginate(
            InstanceTypes=["g4dn.xlarge"],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
            MaxResults=2,
        )
    )
    rows = pages.build_full_result()["SpotPriceHistory"]
    found = [(row["AvailabilityZone"][-1], float(row["SpotPrice"])) for row in rows]
    assert found == [("b", 0.3), *((zone, 0.1841) for zone in "acdf")]


def test_bill_follows_running_time_and_price(rig):
    ec2 = rig.client("ec2")
    rig.set_price("t3.micro", 0)
    first = launch(ec2)
    ids = [first["InstanceId"]]
    assert rig.billed() == 0
    began = time.monotonic()
    rig.set_price("t3.micro", 3600)
    wait_for(lambda: rig.billed() > 0.1)
    ec2.stop_instances(InstanceIds=ids)
    assert (total := rig.billed()) < time.monotonic() - began
    rig.set_price("t3.micro", 0)
    started = datetime.now(UTC).replace(microsecond=0)
    ec2.start_instances(InstanceIds=ids)
    assert rig.billed() == total
    assert rig.instances[ids[0]].record.launch_time.replace(tzinfo=UTC) >= started


def test_quotas(rig):
    ec2, quotas = rig.client("ec2"), rig.client("service-quotas")
    rig.set_quota("L-1216C47A", 3)
    rig.set_quota("L-34B43A08", 0)
    for code, value in ("L-1216C47A", 3), ("L-DB2E81BA", 1000):
        assert (
            quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]["Value"] == value
        )
    unknown = {"ServiceCode": "ec2", "QuotaCode": "L-0"}
    assert error_of(quotas.get_service_quota, **unknown) == "NoSuchResourceException"
    launch(ec2)
    assert error_of(launch, ec2=ec2) == "VcpuLimitExceeded"
    assert error_of(launch, ec2=ec2, **SPOT) == "MaxSpotInstanceCountExceeded"


def test_instance_is_listed_late(rig):
    ec2 = rig.client("ec2")
    group = ec2.create_security_group(GroupName="g", Description="g")["GroupId"]
    rig.list_late(600)
    hidden = launch(ec2, SecurityGroupIds=[group])["InstanceId"]
    for call in ec2.describe_instances, ec2.terminate_instances:
        assert error_of(call, InstanceIds=[hidden]) == "InvalidInstanceID.NotFound"
    assert error_of(ec2.delete_security_group, GroupId=group) == "DependencyViolation"
    rig.list_late(0.5)
    late = launch(ec2)["InstanceId"]
    [found] = wait_for(lambda: ec2.describe_instances()["Reservations"])
    assert found["Instances"][0]["InstanceId"] == late


def test_hook_sees_the_effect_and_a_client_may_vanish(rig):
    s3, seen = rig.client("s3"), []
    rig.after_call = lambda call: seen.append((call.action, call.changes, rig.leaked()))
    s3.create_bucket(Bucket="work")
    s3.list_buckets()
    assert seen == [
        ("CreateBucket", True, ["bucket work"]),
        ("ListBuckets", False, ["bucket work"]),
    ]

    link = urlsplit(s3.generate_presigned_url("put_object", {"Bucket": "work", "Key": "key"}))
    for length, body in (9, "cut"), (5, "whole"):
        with socket.create_connection((link.hostname, link.port)) as client:
            head = f"PUT {link.path}?{link.query} HTTP/1.1\r\nHost: {link.netloc}\r\n"
            client.sendall(f"{head}Content-Length: {length}\r\n\r\n{body}".encode())
    wait_for(lambda: len(seen) == 3)
    assert s3.get_object(Bucket="work", Key="key")["Body"].read() == b"whole"


def test_regions_and_buckets_are_listed(rig):
    s3 = rig.client("s3", "eu-north-1")
    for name in "ours-1", "theirs":
        s3.create_bucket(
            Bucket=name, CreateBucketConfiguration={"LocationConstraint": "eu-north-1"}
        )
    [bucket] = rig.client("s3").list_buckets(Prefix="ours-")["Buckets"]
    assert (bucket["Name"], bucket["BucketRegion"]) == ("ours-1", "eu-north-1")
    names = [region["RegionName"] for region in rig.client("ec2").describe_regions()["Regions"]]
    assert names == ["eu-north-1", "eu-west-1", "us-east-1", "us-west-2"]


def test_parameters_are_held_to_a_policy(rig):
    arn = "arn:aws:ssm:*:*:parameter/ours*"
    actions = ["ssm:PutParameter", "ssm:GetParameter*", "ssm:DeleteParameters"]
    plain, tagging = (
        rig.client("ssm", env=rig.enforce_policy(policy(allow(actions + more, arn))))
        for more in ([], ["ssm:AddTagsToResource"])
    )
    new = {"Name": "/ours/a", "Value": "1", "Type": "String", "Tags": [{"Key": "k", "Value": "v"}]}
    assert error_of(plain.put_parameter, **new) == "AccessDeniedException"
    assert error_of(tagging.put_parameter, **new, Overwrite=True) == "ValidationException"
    tagging.put_parameter(**new)
    assert plain.get_parameter(Name="/ours/a")["Parameter"]["Value"] == "1"
    assert error_of(plain.get_parameter, Name="/ours/b") == "ParameterNotFound"
    assert len(plain.get_parameters_by_path(Path="/ours")["Parameters"]) == 1
    assert error_of(plain.get_parameters_by_path, Path="/theirs") == "AccessDeniedException"
    assert rig.leftovers() == ["parameter /ours/a in us-east-1"]
    plain.delete_parameters(Names=["/ours/a"])
    assert rig.leftovers() == []


@pytest.mark.parametrize(
    ("service", "method", "params", "denial"),
    [
        ("autoscaling", "describe_auto_scaling_groups", {}, "AccessDenied"),
        ("pricing", "get_products", {"ServiceCode": "AmazonEC2"}, "AccessDeniedException"),
        (
            "service-quotas",
            "get_service_quota",
            {"ServiceCode": "ec2", "QuotaCode": "L-DB2E81BA"},
            "AccessDeniedException",
        ),
    ],
)
def test_denials_and_faults_come_in_the_service_format(rig, service, method, params, denial):
    def call(*actions):
        env = rig.enforce_policy(policy(allow(list(actions))))
        return getattr(rig.client(service, env=env), method)

    assert error_of(call("s3:*"), **params) == denial
    allowed = call("autoscaling:Describe*", "pricing:GetProducts", "servicequotas:GetServiceQuota")
    allowed(**params)
    rig.fail("*", "Throttling", when=lambda params: params["Caller"] == "user")
    assert error_of(allowed, **params) == "Throttling"
