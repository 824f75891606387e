"""The Pulumi program for one on-demand machine."""

import json
from collections.abc import Sequence

import pulumi

from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.offers import Offer


def machine(cloud: Cloud, offer: Offer, public_key: str, idle: int) -> None:
    def resource(
        kind: str,
        gives: Sequence[str] = (),
        after: Sequence[pulumi.Resource] = (),
        **inputs: pulumi.Input[str],
    ) -> dict[str, pulumi.Output[str]]:
        properties = {"region": cloud.region, "name": cloud.name, **inputs, **dict.fromkeys(gives)}
        options = pulumi.ResourceOptions(depends_on=list(after))
        made[kind] = pulumi.CustomResource(f"cloudtrain:aws:{kind}", kind, properties, options)
        return {name: getattr(made[kind], name) for name in gives}

    made: dict[str, pulumi.CustomResource] = {}
    resource("Bucket")
    resource("Role")
    zones = sorted({zone for _, zone in offer.places})
    network = resource("Network", gives=["vpc", "subnets"], zones=json.dumps(zones))
    firewall = resource("Firewall", gives=["group"], vpc=network["vpc"])
    instance = resource(
        "Instance",
        gives=["instance"],
        after=[made["Bucket"], made["Role"]],
        places=json.dumps(offer.places),
        subnets=network["subnets"],
        group=firewall["group"],
        image=offer.image.id,
        root_device=offer.image.root_device,
        disk=str(offer.disk),
        public_key=public_key,
        idle=str(idle),
    )
    pulumi.export("instance", instance["instance"])
