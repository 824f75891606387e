"""What an hour of each machine costs, and the bill that has run up."""

import csv
import functools
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.rig import regions

SNAPSHOT = Path(__file__).parents[2] / "infra/prices.csv"
MADE_UP_PER_VCPU = {"USD": 0.05, "CNY": 0.35}
SPOT_SHARE = 0.35


@functools.cache
def snapshot():
    with SNAPSHOT.open(newline="") as file:
        return {(row["item"], row["region"]): float(row["price"]) for row in csv.DictReader(file)}


def usual_price(instance_type, region):
    if (instance_type, region) in snapshot():
        return snapshot()[instance_type, region]
    # Dear with a GPU, so that a made-up price does not undercut the real ones.
    factor = 10 if instance_type.startswith(("g", "p")) else 1
    return regions.vcpus(instance_type) * MADE_UP_PER_VCPU[regions.currency(region)] * factor


class Prices:
    """A price of None is one that AWS does not publish. The machine still costs the usual."""

    def __init__(self):
        self.changed = {}  # (instance type, region): price
        self.spot_rules = []  # (price, instance type or None, zone or None, since); the last wins
        self._long_ago = datetime.now(UTC) - timedelta(hours=3)

    def listed(self, instance_type, region):
        if (instance_type, region) in self.changed:
            return self.changed[instance_type, region]
        return usual_price(instance_type, region)

    def on_demand(self, instance_type, region):
        price = self.listed(instance_type, region)
        return usual_price(instance_type, region) if price is None else price

    def listed_spot(self, instance_type, region, zone):
        """The price, and when it was set."""
        for price, of_type, in_zone, since in reversed(self.spot_rules):
            if of_type in (None, instance_type) and in_zone in (None, zone):
                return price, since
        return self._usual_spot(instance_type, region), self._long_ago

    def spot(self, instance_type, region, zone):
        price, _ = self.listed_spot(instance_type, region, zone)
        return self._usual_spot(instance_type, region) if price is None else price

    def _usual_spot(self, instance_type, region):
        return round(self.on_demand(instance_type, region) * SPOT_SHARE, 6)

    def of(self, record):
        if record.lifecycle == "spot":
            return self.spot(record.instance_type, record.region_name, record.availability_zone)
        return self.on_demand(record.instance_type, record.region_name)


class Meter:
    def __init__(self, prices, instances):
        self._prices = prices
        self._instances = instances
        self._total = 0.0
        self._hourly = 0.0
        self._read_at = time.monotonic()

    def read(self):
        """The total so far. Call it whenever a price or a state has changed."""
        now = time.monotonic()
        self._total += self._hourly * (now - self._read_at) / 3600
        self._read_at = now
        running = [i.record for i in self._instances.values() if i.state == "running"]
        self._hourly = sum(map(self._prices.of, running))
        return self._total
