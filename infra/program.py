"""The Pulumi program for one project: on-demand instances, or a spot group."""

import json
from collections.abc import Sequence

import pulumi

from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.offers import Offer


def machine(cloud: Cloud, offer: Offer, boot: dict[str, str]) -> None:
    """`boot` holds what the boot scripts need."""

    def resource(
        kind: str, gives: Sequence[str] = (), after: Sequence[str] = (), **inputs: pulumi.Input[str]
    ) -> dict[str, pulumi.Output[str]]:
        properties = {"region": cloud.region, "name": cloud.name, **inputs, **dict.fromkeys(gives)}
        options = pulumi.ResourceOptions(depends_on=[made[other] for other in after])
        made[kind] = pulumi.CustomResource(f"cloudtrain:aws:{kind}", kind, properties, options)
        return {name: getattr(made[kind], name) for name in gives}

    made: dict[str, pulumi.CustomResource] = {}
    # First made and last deleted: by it, `status --all` finds whatever else there is.
    resource("Bucket")
    resource("Role", (), ["Bucket"], spot="yes" if offer.spot else "")
    zones = json.dumps(sorted({zone for _, zone in offer.places}))
    network = resource("Network", ["vpc", "subnets"], ["Bucket"], zones=zones)
    firewall = resource("Firewall", ["group"], (), vpc=network["vpc"], nodes=str(offer.nodes))
    where: dict[str, pulumi.Input[str]] = {
        "places": json.dumps(offer.places),
        "subnets": network["subnets"],
    }
    what: dict[str, pulumi.Input[str]] = {
        "group": firewall["group"],
        "image": offer.image.id,
        "root_device": offer.image.root_device,
        "disk": str(offer.disk),
        **boot,
    }
    if offer.spot:
        resource("Template", (), ["Role"], **what)
        resource("Group", (), ["Template"], **where)
    else:
        after, what["nodes"] = ["Role"], str(offer.nodes)
        if offer.nodes > 1:
            resource("Placement", (), ["Bucket"])
            after.append("Placement")
        instance = resource("Instance", ["type", "tried"], after, **what, **where)
        for name, value in instance.items():
            pulumi.export(name, value)
