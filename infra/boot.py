"""A machine's boot scripts, and how it introduces itself."""

import shlex
from importlib.resources import files

from cloudtrain.books import Books
from cloudtrain.infra.cloud import Cloud

USER = "ubuntu"
STOP_COMMAND = "sudo -n bash /var/lib/cloudtrain/aws.sh stop"


def user_data(cloud: Cloud, inputs: dict[str, str], *, spot: bool) -> str:
    link = cloud.s3.generate_presigned_url("get_object", {"Bucket": cloud.name, "Key": "key"})
    settings = {
        "LOGIN": USER,
        "NAME": cloud.name,
        "PROJECT": inputs["project"],
        "REGION": cloud.region,
        "PUBLIC_KEY": inputs["public_key"],
        "BUCKET_URL": link.partition("/key?")[0],
        "GROUP_URL": cloud.autoscaling.meta.endpoint_url if spot else "",
    }
    values = {
        "SETTINGS": _assignments(settings),
        "BACKSTOP": inputs["backstop"],
        "AWS": _script("aws.sh"),
        "EACH_BOOT": _script("each_boot.sh"),
        "WATCHDOG": (files("cloudtrain.agent") / "watchdog.sh").read_text("utf-8"),
    }
    return f"#!/bin/bash\n{_assignments(values)}{_script('first_boot.sh')}"


def introduction(books: Books, instance: str) -> tuple[str, str] | None:
    """The instance's SSH port and host key, once it has put them in the bucket."""
    if not (text := books.get(f"hosts/{instance}")):
        return None
    port, kind, key = text.decode().split()[:3]
    return port, f"{kind} {key}"


def _script(name: str) -> str:
    return (files("cloudtrain.templates") / "boot" / name).read_text("utf-8")


def _assignments(values: dict[str, str]) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
