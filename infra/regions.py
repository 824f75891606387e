"""What can be told of a region by its name, with no call to AWS."""

FALLBACK = "us-east-1"
_PRICING = {"cn": "cn-northwest-1", "eu": "eu-central-1", "ap": "ap-south-1"}


def region_names() -> list[str]:
    """All that boto3 has heard of."""
    from botocore.loaders import Loader

    partitions = Loader().load_data("endpoints")["partitions"]
    return [region for partition in partitions for region in partition["regions"]]


def in_china(region: str) -> bool:
    return region.startswith("cn-")


def currency_of(region: str) -> str:
    return "CNY" if in_china(region) else "USD"


def pricing_region(region: str) -> str:
    """The nearest that has the Pricing API."""
    return _PRICING.get(region[:2], FALLBACK)
