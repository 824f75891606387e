"""AWS's list prices: today's where its APIs answer, else the newest known, with their date."""

import contextlib
import csv
import io
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from cloudtrain.files import write_atomically
from cloudtrain.infra.cloud import Cloud

SNAPSHOT = Path(__file__).with_name("prices.csv")
# Per GB. All other items are instance types, per hour.
DATA_OUT = "data-out"
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


class Price(NamedTuple):
    amount: float
    currency: str
    date: str

    @property
    def is_current(self) -> bool:
        return self.date == _today()


Table = dict[tuple[str, str], Price]  # by item and region


def listed(cloud: Cloud, items: Iterable[str], cache: Path) -> dict[str, Price]:
    """Items of which no price is known are left out."""
    cached, keys = read_table(cache), [(item, cloud.region) for item in items]
    stale = [item for item, region in keys if not _is_current(cached.get((item, region)))]
    asked: dict[str, Price] = {}
    with contextlib.suppress(BotoCoreError, ClientError):
        if stale:
            asked = ask(cloud, stale)
    if asked:
        cached = read_table(cache) | {(item, cloud.region): p for item, p in asked.items()}
        with contextlib.suppress(OSError):
            write_table(cache, cached)
    shipped = read_table(SNAPSHOT)
    known = {key[0]: [*filter(None, (cached.get(key), shipped.get(key)))] for key in keys}
    return {item: max(found, key=lambda p: p.date) for item, found in known.items() if found}


def ask(cloud: Cloud, items: list[str]) -> dict[str, Price]:
    pages = cloud.pricing.get_paginator("get_products")

    def one(item: str) -> Price | None:
        if item == DATA_OUT:
            service = "AWSDataTransfer"
            terms = {"fromRegionCode": cloud.region, "transferType": "AWS Outbound"}
        else:
            service = "AmazonEC2"
            terms = {"regionCode": cloud.region, "instanceType": item, **_PLAIN_LINUX}
        filters: Any = [{"Type": "TERM_MATCH", "Field": f, "Value": v} for f, v in terms.items()]
        found = pages.paginate(ServiceCode=service, Filters=filters)
        # Of a price in tiers, the first that costs anything is the dearest.
        return max(
            (p for page in found for text in page["PriceList"] for p in _paid(text)), default=None
        )

    with ThreadPoolExecutor(4) as pool:
        return {
            item: price for item, price in zip(items, pool.map(one, items), strict=True) if price
        }


def spot(cloud: Cloud, types: list[str]) -> Table:
    """By type and zone. There is no snapshot of these: they change by the hour."""
    found: Table = {}
    with contextlib.suppress(BotoCoreError, ClientError):
        pages = cloud.ec2.get_paginator("describe_spot_price_history").paginate(
            InstanceTypes=types,  # type: ignore[arg-type]
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )
        quotes = [quote for page in pages for quote in page["SpotPriceHistory"]]
        for quote in sorted(quotes, key=lambda quote: quote["Timestamp"]):
            price = Price(float(quote["SpotPrice"]), cloud.currency, _today())
            found[quote["InstanceType"], quote["AvailabilityZone"]] = price
    return found


def read_table(file: Path) -> Table:
    with contextlib.suppress(OSError, ValueError, csv.Error):
        _, *rows = csv.reader(file.read_text("utf-8").splitlines())
        return {(i, region): Price(float(p), unit, date) for i, region, p, unit, date in rows}
    return {}


def write_table(file: Path, table: Table) -> None:
    text = io.StringIO()
    rows = [(*key, *price) for key, price in sorted(table.items())]
    csv.writer(text, lineterminator="\n").writerows(
        [("item", "region", "price", "currency", "date"), *rows]
    )
    write_atomically(file, text.getvalue().encode())


def _paid(product: str) -> Iterator[Price]:
    for term in json.loads(product).get("terms", {}).get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            for currency, amount in dimension["pricePerUnit"].items():
                if float(amount):
                    yield Price(float(amount), currency, _today())


def _is_current(price: Price | None) -> bool:
    return price is not None and price.is_current


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
