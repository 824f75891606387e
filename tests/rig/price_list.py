"""The Pricing API's GetProducts."""

import hashlib
import json

from tests.rig import regions, wire
from tests.rig.errors import AwsError

ENDPOINTS = ["us-east-1", "eu-central-1", "ap-south-1", "cn-northwest-1"]
PLAIN = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "licenseModel": "No License required",
}
# How a product differs from the plain one, and its price as a multiple. The plain one is in the
# middle, so that a client that filters too little gets a wrong price from either end.
VARIANTS = [
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({"marketoption": "CapacityBlock"}, 0),
    ({"operatingSystem": "Windows"}, 1.35),
    ({"tenancy": "Host"}, 0),
    ({"preInstalledSw": "SQL Web"}, 1.13),
    ({}, 1),
    ({"capacitystatus": "UnusedCapacityReservation"}, 1),
    ({"operatingSystem": "RHEL"}, 1.11),
    ({"tenancy": "Dedicated"}, 1.06),
]
# From, to and price a GB. AWS's tiers come in no order.
OUTBOUND = {
    "USD": [
        (10240, 51200, 0.085),
        (0, 1, 0),
        (153600, "Inf", 0.05),
        (1, 10240, 0.09),
        (51200, 153600, 0.07),
    ],
    "CNY": [(0, "Inf", 0.933)],
}
ON_DEMAND_TERM = "JRTCKXETXF"


def get_products(call, prices):
    if call.region not in ENDPOINTS:
        # On AWS the host's name would not resolve.
        raise AwsError("NoSuchEndpoint", f"There is no Pricing API in {call.region}.", 404)
    params = call.params
    if not (catalog := CATALOGS.get(params["ServiceCode"])):
        raise AwsError("InvalidParameterException", "Input parameters are invalid.")
    wanted = []
    for test in params.get("Filters", []):
        if test["Type"] != "TERM_MATCH":
            raise NotImplementedError(f"the rig does not know the filter type {test['Type']}")
        wanted.append((test["Field"].lower(), test["Value"].lower()))

    def allows(field, value):
        return all(value.lower() == text for name, text in wanted if name == field.lower())

    def matches(product):
        held = {name.lower(): value.lower() for name, value in product[0].items()}
        return all(held.get(name) == text for name, text in wanted)

    products = filter(matches, catalog(regions.partition(call.region), prices, allows))
    size = params.get("MaxResults", 100)
    found, token = wire.page(products, params.get("NextToken"), size, "InvalidNextTokenException")
    texts = [json.dumps(document(*product, regions.currency(call.region))) for product in found]
    return wire.json_reply({"FormatVersion": "aws_v1", "PriceList": texts, "NextToken": token})


def machines(partition, prices, allows):
    for region in regions.all_regions(partition):
        if not allows("regionCode", region):
            continue
        for name in sorted(regions.offerings(region)):
            if not allows("instanceType", name) or (price := prices.listed(name, region)) is None:
                continue
            attributes = {
                "productFamily": "Compute Instance",
                "servicecode": "AmazonEC2",
                "regionCode": region,
                "locationType": "AWS Region",
                "instanceType": name,
                "vcpu": str(regions.vcpus(name)),
                **PLAIN,
            }
            for changes, factor in VARIANTS:
                yield attributes | changes, "Hrs", [(0, "Inf", price * factor)]


def transfers(partition, prices, allows):
    for region in regions.all_regions(partition):
        attributes = {
            "productFamily": "Data Transfer",
            "servicecode": "AWSDataTransfer",
            "fromRegionCode": region,
            "fromLocationType": "AWS Region",
        }
        between = {"transferType": "InterRegion Outbound", "toLocationType": "AWS Region"}
        yield attributes | between, "GB", [(0, "Inf", 0.02)]
        out = {"transferType": "AWS Outbound", "toLocation": "External", "toLocationType": "Other"}
        yield attributes | out, "GB", OUTBOUND[regions.currency(region)]


CATALOGS = {"AmazonEC2": machines, "AWSDataTransfer": transfers}


def document(attributes, unit, tiers, currency):
    sku = hashlib.sha256(repr(attributes).encode()).hexdigest()[:16].upper()
    attributes = dict(attributes)
    family = attributes.pop("productFamily")
    offer = f"{sku}.{ON_DEMAND_TERM}"
    dimensions = {
        f"{offer}.{number:010}": {
            "rateCode": f"{offer}.{number:010}",
            "description": f"{price:g} {currency} per {unit}",
            "unit": unit,
            "beginRange": str(begin),
            "endRange": str(end),
            "pricePerUnit": {currency: f"{price:.10f}"},
            "appliesTo": [],
        }
        for number, (begin, end, price) in enumerate(tiers)
    }
    term = {
        "sku": sku,
        "offerTermCode": ON_DEMAND_TERM,
        "effectiveDate": "2026-01-01T00:00:00Z",
        "priceDimensions": dimensions,
        "termAttributes": {},
    }
    return {
        "product": {"productFamily": family, "attributes": attributes, "sku": sku},
        "serviceCode": attributes["servicecode"],
        "terms": {"OnDemand": {offer: term}},
        "version": "20260101000000",
        "publicationDate": "2026-01-01T00:00:00Z",
    }
