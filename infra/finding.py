"""Our machines in an account, found by their names and tags alone."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import boto3

from cloudtrain.basics import aws_errors
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.cloud import TAG, Cloud, instances, where
from cloudtrain.infra.regions import FALLBACK

NAME = re.compile(r"cloudtrain-([a-z0-9-]+-([0-9a-f]{12}))-[0-9a-f]{4}")


@dataclass(frozen=True)
class Found:
    name: str
    region: str
    account: str


@aws_errors.explained()
def find_all(regions: list[str]) -> list[Found]:
    """`regions` says which partition to ask, if the AWS profile doesn't."""
    home = Cloud(boto3.Session().region_name or next(iter(regions), FALLBACK))
    account = home.sts.get_caller_identity()["Account"]
    # A bucket is made first and deleted last, so it stands for all the rest.
    pages = home.s3.get_paginator("list_buckets").paginate(Prefix="cloudtrain-")
    found = {b["Name"]: b["BucketRegion"] for page in pages for b in page["Buckets"]}
    # Unless somebody has deleted it by hand.
    enabled = [region["RegionName"] for region in home.ec2.describe_regions()["Regions"]]
    clients = [home.ec2_in(region) for region in enabled]

    def living(index: int) -> dict[str, str]:
        states = ["pending", "running", "stopping", "stopped"]
        ours = where({"tag-key": TAG, "instance-state-name": states})
        # A policy may shut a region to us; then we have made nothing there.
        with contextlib.suppress(CloudtrainError), aws_errors.explained():
            return {
                tag["Value"]: enabled[index]
                for instance in instances(clients[index], ours)
                for tag in instance["Tags"]
                if tag["Key"] == TAG
            }
        return {}

    with ThreadPoolExecutor(16) as pool:
        for more in pool.map(living, range(len(enabled))):
            found |= more
    return [Found(n, region, account) for n, region in sorted(found.items()) if NAME.fullmatch(n)]
