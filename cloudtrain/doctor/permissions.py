"""What the credentials may do, as far as calls that read and EC2's DryRun can tell."""

from collections.abc import Callable
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from cloudtrain.basics.aws_errors import DENIED, code_of, message_of
from cloudtrain.config import Config
from cloudtrain.doctor.deadline import asking_aws
from cloudtrain.doctor.findings import Findings
from cloudtrain.infra.cloud import Cloud, where
from cloudtrain.infra.failover import CAUSES, quota_for
from cloudtrain.infra.offers import Offer
from cloudtrain.infra.resources import instance, secrets

Calls = dict[str, Callable[[], object]]

# The policy allows only names of this form.
_NAME = "cloudtrain-doctor"
_ATTACH = "Attach the policy in docs/iam-policy.json to these credentials."
# AWS answers with these only to a caller who has the permission.
_ALLOWED = ("", "DryRunOperation", "NoSuchEntity", "ParameterNotFound", *CAUSES)
_ACCOUNT_NOT_READY = ("Blocked", "OptInRequired", "PendingVerification")
# `up` does without these.
_OPTIONAL = (
    "ec2:DescribeRegions",
    "pricing:GetProducts",
    "s3:ListAllMyBuckets",
    "servicequotas:GetServiceQuota",
    "ssm:GetParameter",
)


def check(findings: Findings, config: Config, region: str, offer: Offer | None) -> None:
    cloud, spot = Cloud(offer.region if offer else region, _NAME), config.machine.spot
    answers = asking_aws(
        lambda: {name: _answer(call) for name, call in _calls(cloud, spot, offer).items()}, 120
    )
    denied = [name for name, (code, _) in answers.items() if code in DENIED]
    unsure = [name for name, (code, _) in answers.items() if code not in DENIED + _ALLOWED]
    if held := [said for code, said in answers.values() if code in _ACCOUNT_NOT_READY]:
        fix = "Finish the account's sign-up, or ask AWS Support to release it."
        findings.add("permissions", "failed", f"AWS holds this account back: {held[0]}", fix)
    if denied:
        needed, said = any(name not in _OPTIONAL for name in denied), ", ".join(denied)
        findings.add("permissions", "failed" if needed else "warning", f"denied: {said}", _ATTACH)
    elif not held:
        allowed = len(answers) - len(unsure)
        findings.add("permissions", "ok", f"{allowed} reads and dry runs are allowed")

    untried = [*unsure, *(() if offer else ["ec2:RunInstances"])]
    untried += ["making the bucket, the role and a network", *["the group and its secrets"] * spot]
    untried += ["stopping and deleting"]
    findings.add("permissions", "skipped", f"not tried: {'; '.join(untried)}")


def _answer(call: Callable[[], object]) -> tuple[str, str]:
    try:
        call()
    except ClientError as error:
        return code_of(error), message_of(error)
    except BotoCoreError as error:
        return "no answer", str(error)
    return "", ""


def _calls(cloud: Cloud, spot: bool, offer: Offer | None) -> Calls:
    ec2, ours = cloud.ec2, cloud.ours
    small = where({"instance-type": "m5.large"})
    calls: Calls = {
        "ec2:DescribeImages": partial(ec2.describe_images, Owners=["self"], Filters=ours),
        "ec2:DescribeInstances": partial(ec2.describe_instances, Filters=ours),
        "ec2:DescribeInstanceTypeOfferings": partial(
            ec2.describe_instance_type_offerings, Filters=small
        ),
        "ec2:DescribeInstanceTypes": partial(
            ec2.describe_instance_types, InstanceTypes=["m5.large"]
        ),
        "ec2:DescribeInternetGateways": partial(ec2.describe_internet_gateways, Filters=ours),
        "ec2:DescribePlacementGroups": partial(ec2.describe_placement_groups, Filters=ours),
        "ec2:DescribeRegions": ec2.describe_regions,
        "ec2:DescribeRouteTables": partial(ec2.describe_route_tables, Filters=ours),
        "ec2:DescribeSecurityGroups": partial(ec2.describe_security_groups, Filters=ours),
        "ec2:DescribeSubnets": partial(ec2.describe_subnets, Filters=ours),
        "ec2:DescribeVpcs": partial(ec2.describe_vpcs, Filters=ours),
        "iam:GetInstanceProfile": partial(
            cloud.iam.get_instance_profile, InstanceProfileName=_NAME
        ),
        "pricing:GetProducts": partial(
            cloud.pricing.get_products,
            ServiceCode="AmazonEC2",
            Filters=[{"Type": "TERM_MATCH", "Field": "instanceType", "Value": "m5.large"}],
            MaxResults=1,
        ),
        "s3:ListAllMyBuckets": partial(cloud.s3_briefly.list_buckets, Prefix=_NAME),
        "servicequotas:GetServiceQuota": partial(
            cloud.quotas.get_service_quota, ServiceCode="ec2", QuotaCode=quota_for("g", spot)[1]
        ),
        "ssm:GetParameter": partial(
            cloud.ssm.get_parameter, Name=f"/aws/service/canonical/{_NAME}"
        ),
    }
    return calls | _dry_runs(cloud, offer) | (_for_spot(cloud) if spot else {})


def _dry_runs(cloud: Cloud, offer: Offer | None) -> Calls:
    ec2 = cloud.ec2_once

    def dry(call: Callable[..., object], *kinds: str, **keys: Any) -> Callable[[], object]:
        return partial(call, DryRun=True, TagSpecifications=cloud.tagged(*kinds), **keys)

    calls = {
        "ec2:CreateSecurityGroup": dry(
            ec2.create_security_group, "security-group", GroupName=_NAME, Description=_NAME
        )
    }
    if offer:
        # As `up` would ask, since an organisation may forbid a plain disk or the old metadata.
        kind, zone = offer.places[0]
        calls["ec2:RunInstances"] = dry(
            ec2.run_instances,
            "instance",
            "volume",
            ImageId=offer.image.id,
            InstanceType=kind,
            MinCount=1,
            MaxCount=1,
            Placement={"AvailabilityZone": zone},
            **instance.safeguards(offer.image.root_device, offer.disk),
        )
    if offer and offer.spot:
        calls["ec2:CreateLaunchTemplate"] = dry(
            ec2.create_launch_template,
            "launch-template",
            LaunchTemplateName=_NAME,
            LaunchTemplateData={"ImageId": offer.image.id},
        )
    return calls


def _for_spot(cloud: Cloud) -> Calls:
    groups, ec2 = cloud.autoscaling, cloud.ec2
    return {
        "autoscaling:DescribeAutoScalingGroups": partial(
            groups.describe_auto_scaling_groups, AutoScalingGroupNames=[_NAME]
        ),
        "ec2:DescribeLaunchTemplates": partial(ec2.describe_launch_templates, Filters=cloud.ours),
        "ec2:DescribeSpotPriceHistory": partial(
            ec2.describe_spot_price_history, InstanceTypes=["m5.large"], MaxResults=5
        ),
        "ssm:GetParametersByPath": partial(
            cloud.ssm.get_parameters_by_path, Path=secrets.path(cloud)
        ),
    }
