"""One machine's corner of an AWS account: a region, and a name that all its resources carry."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_ssm import SSMClient
    from mypy_boto3_sts import STSClient

TAG = "cloudtrain:machine"
_PATIENCE = Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": 4})


@dataclass
class Cloud:
    region: str
    name: str = ""

    @property
    def in_china(self) -> bool:
        return self.region.startswith("cn-")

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

    @cached_property
    def ec2(self) -> "EC2Client":
        return self._session.client("ec2", config=_PATIENCE)

    @cached_property
    def ec2_once(self) -> "EC2Client":
        # A lack of capacity is an HTTP 500, which boto3 would retry before we try another zone.
        once = Config(retries={"total_max_attempts": 1})
        return self._session.client("ec2", config=_PATIENCE.merge(once))

    @cached_property
    def iam(self) -> "IAMClient":
        return self._session.client("iam", config=_PATIENCE)

    @cached_property
    def s3(self) -> "S3Client":
        return s3_client(self._session)

    @cached_property
    def ssm(self) -> "SSMClient":
        return self._session.client("ssm", config=_PATIENCE)

    @cached_property
    def sts(self) -> "STSClient":
        return self._session.client("sts", config=_PATIENCE)

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session(region_name=self.region)


def s3_client(session: boto3.Session) -> "S3Client":
    # Otherwise presigned URLs use the old signature, and the global endpoint, which redirects.
    custom = session.client("s3").meta.endpoint_url.split("/")[2].find(".amazonaws.com") < 0
    style: Any = {"addressing_style": "path" if custom else "virtual"}
    return session.client("s3", config=_PATIENCE.merge(Config(signature_version="s3v4", s3=style)))


def where(conditions: dict[str, str | list[str]]) -> list[Any]:
    return [
        {"Name": name, "Values": [value] if isinstance(value, str) else value}
        for name, value in conditions.items()
    ]
