"""One machine's corner of an AWS account: a region, and a name that all its resources carry."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.loaders import Loader

from cloudtrain.infra import regions

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.literals import LocationTypeType
    from mypy_boto3_ec2.type_defs import InstanceTypeDef
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_pricing import PricingClient
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_service_quotas import ServiceQuotasClient
    from mypy_boto3_ssm import SSMClient
    from mypy_boto3_sts import STSClient

TAG = "cloudtrain:machine"
_PATIENCE = Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": 4})

# For what we can do without, or will soon ask again.
_BRIEFLY = Config(
    connect_timeout=4, read_timeout=8, retries={"mode": "standard", "max_attempts": 1}
)


@dataclass
class Cloud:
    region: str
    name: str = ""
    on_ec2: bool = False

    @property
    def in_china(self) -> bool:
        return regions.in_china(self.region)

    @property
    def currency(self) -> str:
        return regions.currency_of(self.region)

    @property
    def partition(self) -> str:
        return self._session.get_partition_for_region(self.region)

    @property
    def tags(self) -> list[Any]:
        return [{"Key": TAG, "Value": self.name}, {"Key": "Name", "Value": self.name}]

    @property
    def ours(self) -> list[Any]:
        """The EC2 filter for what we created."""
        return where({f"tag:{TAG}": self.name})

    def tagged(self, *kinds: str) -> list[Any]:
        return [{"ResourceType": kind, "Tags": self.tags} for kind in kinds]

    def offerings(self, types: list[str], by: "LocationTypeType") -> list[tuple[str, str]]:
        """Each type with each place that offers it. No `types` means all."""
        pages = self.ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType=by, Filters=where({"instance-type": types} if types else {})
        )
        found = (each for page in pages for each in page["InstanceTypeOfferings"])
        return [(each["InstanceType"], each["Location"]) for each in found]

    @cached_property
    def autoscaling(self) -> "AutoScalingClient":
        return self._session.client("autoscaling", config=_PATIENCE)

    @cached_property
    def ec2(self) -> "EC2Client":
        return self.ec2_in(self.region)

    def ec2_in(self, region: str) -> "EC2Client":
        return self._session.client("ec2", region, config=_PATIENCE)

    @cached_property
    def ec2_once(self) -> "EC2Client":
        # A lack of capacity is an HTTP 500, which boto3 would retry before we try another zone.
        once = Config(retries={"total_max_attempts": 1})
        return self._session.client("ec2", config=_PATIENCE.merge(once))

    @cached_property
    def iam(self) -> "IAMClient":
        return self._session.client("iam", config=_PATIENCE)

    @cached_property
    def pricing(self) -> "PricingClient":
        region = regions.pricing_region(self.region)
        return self._session.client("pricing", region, config=_BRIEFLY)

    @cached_property
    def quotas(self) -> "ServiceQuotasClient":
        return self._session.client("service-quotas", config=_BRIEFLY)

    @cached_property
    def s3(self) -> "S3Client":
        return s3_client(self._session)

    @cached_property
    def s3_briefly(self) -> "S3Client":
        return s3_client(self._session, _BRIEFLY)

    @cached_property
    def ssm(self) -> "SSMClient":
        return self._session.client("ssm", config=_PATIENCE)

    @cached_property
    def sts(self) -> "STSClient":
        return self._session.client("sts", config=_PATIENCE)

    @cached_property
    def _session(self) -> boto3.Session:
        core = botocore.session.get_session()
        # On a machine, one missed answer would leave a client without credentials for good.
        if self.on_ec2:
            core.set_config_variable("metadata_service_num_attempts", 5)
            core.set_config_variable("metadata_service_timeout", 3)
        core.register_component("data_loader", _loader())
        return boto3.Session(botocore_session=core, region_name=self.region)


@cache
def _loader() -> Loader:
    """Shared, since reading EC2's description takes longer than most calls."""
    return Loader()


def s3_client(session: boto3.Session, patience: Config = _PATIENCE) -> "S3Client":
    # Otherwise presigned URLs use the old signature, and the global endpoint, which redirects.
    custom = session.client("s3").meta.endpoint_url.split("/")[2].find(".amazonaws.com") < 0
    style: Any = {"addressing_style": "path" if custom else "virtual"}
    return session.client("s3", config=patience.merge(Config(signature_version="s3v4", s3=style)))


def instances(ec2: "EC2Client", filters: list[Any]) -> "list[InstanceTypeDef]":
    pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
    return [each for page in pages for group in page["Reservations"] for each in group["Instances"]]


def where(conditions: dict[str, str | list[str]]) -> list[Any]:
    return [
        {"Name": name, "Values": [value] if isinstance(value, str) else value}
        for name, value in conditions.items()
    ]
