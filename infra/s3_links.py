"""Links to the user's S3 objects, so that a machine can read them without the user's keys."""

from typing import TYPE_CHECKING, NamedTuple

import boto3

from cloudtrain.basics import aws_errors
from cloudtrain.errors import UsageError
from cloudtrain.infra.cloud import s3_client

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ObjectTypeDef

_SECONDS = 24 * 3600
_MOST_OBJECTS = 1_000_000


class Link(NamedTuple):
    path: str  # below the prefix; empty if the address names one object
    etag: str
    size: int
    url: str


def split(address: str) -> tuple[str, str, str]:
    """The bucket, the key, and the prefix of what lies below the key."""
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return bucket, key, key.rstrip("/") + "/" if key else ""


@aws_errors.explained()
def presign(address: str, near: str | None) -> list[Link]:
    """`near` is a region of the bucket's partition, if the AWS profile may name none."""
    bucket, key, folder = split(address)
    # A link is signed for the bucket's own region.
    region = (
        s3_client(boto3.Session(region_name=near)).head_bucket(Bucket=bucket).get("BucketRegion")
    )
    s3 = s3_client(boto3.Session(region_name=region))
    found: dict[str, ObjectTypeDef] = {}
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key):
        for item in page.get("Contents", []):
            name = item["Key"]
            if not name.endswith("/") and (name == key or name.startswith(folder)):
                found["" if name == key else name.removeprefix(folder)] = item
        if "" in found:
            found = {"": found[""]}
            break
        if len(found) > _MOST_OBJECTS:
            raise UsageError(f"{address} has over {_MOST_OBJECTS:,} objects. Pack them first.")
    if not found:
        raise UsageError(f"There is nothing at {address}. Correct it under `data`.")

    def link(key: str) -> str:
        return s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}, _SECONDS)

    return [Link(path, o["ETag"], o["Size"], link(o["Key"])) for path, o in found.items()]
