"""AWS's list prices: today's where its APIs answer, else the newest known, with their date."""

import contextlib
import csv
import io
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from cloudtrain.basics.files import write_atomically

if TYPE_CHECKING:  # reading the snapshot needs no boto3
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

    def times(self, nodes: int) -> "Price":
        return self._replace(amount=self.amount * nodes)


Table = dict[tuple[str, str], Price]  # by item and region


def listed(cloud: "Cloud", items: Iterable[str], cache: Path) -> dict[str, Price]:
    """Items of which no price is known are left out."""
    keys = [(item, cloud.region) for item in items]
    asked = update(cloud, keys, cache)
    table = known(cache) | asked
    return {key[0]: table[key] for key in keys if key in table}


def known(cache: Path) -> Table:
    """The newest of each price, with no network."""
    table = read_table(SNAPSHOT)
    cached = read_table(cache).items()
    return table | {key: price for key, price in cached if price.date >= table.get(key, price).date}


def update(cloud: "Cloud", keys: list[tuple[str, str]], cache: Path) -> Table:
    """Ask for those that are not today's: one call for each item, in however many regions."""
    cached = read_table(cache)
    stale = [key for key in keys if not _is_current(cached.get(key))]
    asked: Table = {}
    # What came before a failure is kept.
    with contextlib.suppress(BotoCoreError, ClientError):
        if stale:
            items = list(dict.fromkeys(item for item, _ in stale))
            for answer in ask(cloud, items, {region for _, region in stale}):
                asked |= answer
    if asked:
        with contextlib.suppress(OSError):
            write_table(cache, read_table(cache) | asked)
    return asked


def ask(cloud: "Cloud", items: list[str], regions: set[str]) -> Iterator[Table]:
    """Today's prices, a table for each item."""
    pages = cloud.pricing.get_paginator("get_products")

    def one(item: str) -> Table:
        if item == DATA_OUT:
            service, place = "AWSDataTransfer", "fromRegionCode"
            terms = {"transferType": "AWS Outbound"}
        else:
            service, place = "AmazonEC2", "regionCode"
            terms = {"instanceType": item, **_PLAIN_LINUX}
        if len(regions) == 1:
            terms[place] = min(regions)
        filters: Any = [{"Type": "TERM_MATCH", "Field": f, "Value": v} for f, v in terms.items()]
        found = pages.paginate(ServiceCode=service, Filters=filters)
        products = (json.loads(text) for page in found for text in page["PriceList"])
        paid = sorted(
            (price, region)
            for product in products
            if (region := product["product"]["attributes"].get(place)) in regions
            for price in _paid(product)
        )
        # Of a price in tiers, the first that costs anything is the dearest.
        return {(item, region): price for price, region in paid}

    # A failure cancels the calls that have not begun.
    with ThreadPoolExecutor(4) as pool:
        yield from pool.map(one, items)


def spot(cloud: "Cloud", types: list[str]) -> Table:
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


def _paid(product: dict[str, Any]) -> Iterator[Price]:
    for term in product.get("terms", {}).get("OnDemand", {}).values():
        for dimension in term["priceDimensions"].values():
            for currency, amount in dimension["pricePerUnit"].items():
                if float(amount):
                    yield Price(float(amount), currency, _today())


def _is_current(price: Price | None) -> bool:
    return price is not None and price.is_current


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
