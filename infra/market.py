"""What several regions rent today, and at what price. AWS is given only a moment to answer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import boto3
from botocore.config import Config

from cloudtrain.basics import aws_errors
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra import prices
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.regions import pricing_region

_HASTE = Config(connect_timeout=2, read_timeout=5, retries={"total_max_attempts": 1})
# The Pricing API throttles a burst of calls, which then succeed after a pause.
_THROTTLED = _HASTE.merge(Config(retries={"mode": "standard", "total_max_attempts": 3}))


@dataclass
class Market:
    offered: dict[str, list[str]] = field(default_factory=dict)  # by region that answered
    listed: prices.Table = field(default_factory=dict)  # those not in the cache already
    spot: dict[tuple[str, str], float] = field(default_factory=dict)  # in the cheapest zone
    refusals: dict[str, CloudtrainError] = field(default_factory=dict)  # by region


@aws_errors.explained()
def enabled_regions(session: boto3.Session, home: str) -> list[str]:
    found = session.client("ec2", home, config=_HASTE).describe_regions()
    return [region["RegionName"] for region in found["Regions"]]


@aws_errors.explained()
def survey(session: boto3.Session, regions: list[str], types: list[str], cache: Path) -> Market:
    market, clouds = Market(), [Cloud(region) for region in regions]
    # One session, so that credentials are resolved once; and it is not for threads to share.
    for cloud in clouds:
        cloud.ec2 = session.client("ec2", cloud.region, config=_HASTE)

    def look(cloud: Cloud) -> None:
        try:
            with aws_errors.explained():
                offered = [kind for kind, _ in cloud.offerings(types, "region")]
        except CloudtrainError as error:
            market.refusals[cloud.region] = error
            return
        market.offered[cloud.region] = offered
        quotes = prices.spot(cloud, offered) if offered else {}
        for (kind, zone), price in sorted(quotes.items(), key=lambda quote: -quote[1].amount):
            if zone[:-1] == cloud.region:  # `up` uses no Local Zone
                market.spot[kind, cloud.region] = price.amount

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(look, clouds))
    # Credentials work in one partition, so one Pricing API knows all that answered.
    if market.offered:
        home = Cloud(min(market.offered))
        home.pricing = session.client("pricing", pricing_region(home.region), config=_THROTTLED)
        keys = [(kind, region) for region, kinds in market.offered.items() for kind in kinds]
        market.listed = prices.update(home, keys, cache)
    return market
