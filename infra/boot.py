"""A machine's boot scripts, and how it introduces itself."""

import json
import shlex
from importlib.resources import files

from cloudtrain.infra.cloud import Cloud
from cloudtrain.spending.books import Books

USER = "ubuntu"
STOP_COMMAND = "sudo -n python3 -I /var/lib/cloudtrain/aws.py stop"


def user_data(cloud: Cloud, inputs: dict[str, str], *, spot: bool) -> str:
    link = cloud.s3.generate_presigned_url("get_object", {"Bucket": cloud.name, "Key": "key"})
    settings = {
        "NAME": cloud.name,
        "REGION": cloud.region,
        "BUCKET_URL": link.partition("/key?")[0],
        "GROUP_URL": cloud.autoscaling.meta.endpoint_url if spot else "",
    }
    each_boot = {
        "LOGIN": USER,
        "PROJECT": inputs["project"],
        "PUBLIC_KEY": inputs["public_key"],
        "SPOT": "yes" if spot else "",
    }
    first_boot = {
        "SETTINGS": json.dumps(settings),
        "BACKSTOP": inputs["backstop"],
        "AWS": _text("aws.py"),
        "EACH_BOOT": _script("each_boot.sh", each_boot),
        "WATCHDOG": (files("cloudtrain.agent") / "watchdog.sh").read_text("utf-8"),
    }
    return _script("first_boot.sh", first_boot)


def introduction(books: Books, instance: str) -> tuple[str, str] | None:
    """The instance's SSH port and host key, once it has put them in the bucket."""
    if not (text := books.get(f"hosts/{instance}")):
        return None
    port, kind, key = text.decode().split()[:3]
    return port, f"{kind} {key}"


def _script(name: str, variables: dict[str, str]) -> str:
    lines = "".join(f"{key}={shlex.quote(value)}\n" for key, value in variables.items())
    return f"#!/bin/bash\n{lines}{_text(name)}"


def _text(name: str) -> str:
    return (files("cloudtrain.templates") / "boot" / name).read_text("utf-8")
