"""DescribeSpotPriceHistory. It gives each pool's present price, whatever period is asked for."""

from tests.rig import regions, wire
from tests.rig.errors import AwsError
from tests.rig.policy import like

SYSTEMS = {"Windows": 2.2, "Linux/UNIX": 1, "SUSE Linux": 1.3, "Red Hat Enterprise Linux": 1.4}
FILTERS = {
    "availability-zone": "availabilityZone",
    "instance-type": "instanceType",
    "product-description": "productDescription",
}


def describe(call, prices):
    params = wire.nested(call.params)
    wanted = [
        ("availabilityZone", call.values("AvailabilityZone")),
        ("productDescription", params.get("ProductDescription")),
    ]
    for test in params.get("Filter", []):
        if test["Name"] not in FILTERS:
            raise AwsError("InvalidParameterValue", f"The filter '{test['Name']}' is invalid")
        wanted.append((FILTERS[test["Name"]], test["Value"]))

    found = [
        row
        for row in rows(call.region, params.get("InstanceType"), prices)
        if all(any(like(row[key], v) for v in values) for key, values in wanted if values)
    ]
    found.sort(key=lambda row: row["timestamp"], reverse=True)
    found, token = wire.page(found, params.get("NextToken"), params.get("MaxResults", 1000))
    return wire.ec2_reply(call, {"spotPriceHistorySet": found, "nextToken": token or ""})


def rows(region, types, prices):
    offered = regions.offerings(region)
    for name in types or offered:
        for zone in sorted(offered.get(name, [])):
            price, since = prices.listed_spot(name, region, zone)
            if price is None:
                continue
            for system, factor in SYSTEMS.items():
                yield {
                    "instanceType": name,
                    "productDescription": system,
                    "spotPrice": f"{price * factor:.6f}",
                    "timestamp": since,
                    "availabilityZone": zone,
                }
