"""The bucket for backups. S3 makes new buckets private and encrypted."""

from functools import partial
from typing import Any

from cloudtrain.basics.aws_errors import tolerating
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources.patience import patiently
from cloudtrain.transfer.bucket import SNAPSHOTS, delete_keys, list_keys


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    place: Any = {"CreateBucketConfiguration": {"LocationConstraint": cloud.region}}
    with tolerating("BucketAlreadyOwnedByYou"):
        cloud.s3.create_bucket(Bucket=cloud.name, **({} if cloud.region == "us-east-1" else place))
    tag = partial(cloud.s3.put_bucket_tagging, Bucket=cloud.name, Tagging={"TagSet": cloud.tags})
    patiently(tag, "NoSuchBucket")
    return {}


def delete(cloud: Cloud) -> None:
    with tolerating("NoSuchBucket"):
        # Snapshots first, so that a `down` that is cut short leaves no half of a backup.
        for prefix in (SNAPSHOTS, ""):
            delete_keys(cloud.s3, cloud.name, list_keys(cloud.s3, cloud.name, prefix))
        cloud.s3.delete_bucket(Bucket=cloud.name)
