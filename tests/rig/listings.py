"""The lists of an account's regions and buckets."""

from tests.rig import regions, wire


def describe_regions(call, account):
    names = call.values(r"RegionName\.\d+") or sorted(
        {*regions.LISTED[account.partition], *account.used_regions}
    )
    found = [
        {
            "regionName": name,
            "regionEndpoint": f"ec2.{name}.{regions.domain(name)}",
            "optInStatus": "opt-in-not-required",
        }
        for name in names
    ]
    return wire.ec2_reply(call, {"regionInfo": found})


def list_buckets(call, account):
    params = call.params
    # S3 names the regions only to a request that has one of these.
    detailed = params.keys() & {"prefix", "bucket-region", "max-buckets", "continuation-token"}
    buckets = [
        {
            "Name": name,
            "CreationDate": bucket.creation_date,
            "BucketRegion": bucket.region_name if detailed else None,
        }
        for name, bucket in sorted(account.s3.buckets.items())
        if name.startswith(params.get("prefix", ""))
        and params.get("bucket-region") in (None, bucket.region_name)
    ]
    size = params.get("max-buckets", 10000)
    buckets, token = wire.page(buckets, params.get("continuation-token"), size, "InvalidArgument")
    content = {
        "Owner": {"ID": account.id},
        "Buckets": buckets,
        "Prefix": params.get("prefix"),
        "ContinuationToken": token,
    }
    return wire.xml_reply("ListAllMyBucketsResult", content, "Bucket")
