"""A machine's first boot, and how it introduces itself."""

import shlex
from importlib.resources import files

from cloudtrain.aws_errors import tolerating
from cloudtrain.infra.cloud import Cloud

USER = "ubuntu"
IDLE_FILE = ".cloudtrain-idle-seconds"
_KEY = "host-key"


def user_data(cloud: Cloud, public_key: str, idle: str) -> str:
    scripts = files("cloudtrain.templates") / "boot"
    # A link that can write this one object, since a bare image has no AWS tools.
    link = cloud.s3.generate_presigned_url("put_object", {"Bucket": cloud.name, "Key": _KEY}, 1800)
    values = {
        "LOGIN": USER,
        "PUBLIC_KEY": public_key,
        "INTRODUCTION_URL": link,
        "IDLE_SECONDS": idle,
        "IDLE_FILE": IDLE_FILE,
        "WATCHDOG": (scripts / "watchdog.sh").read_text("utf-8"),
    }
    settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    return f"#!/bin/bash\n{settings}{(scripts / 'first_boot.sh').read_text('utf-8')}"


def introduction(cloud: Cloud) -> tuple[str, str] | None:
    """The machine's SSH port and host key, once it has put them in the bucket."""
    with tolerating("NoSuchKey"):
        text = cloud.s3.get_object(Bucket=cloud.name, Key=_KEY)["Body"].read().decode()
        port, kind, key = text.split()[:3]
        return port, f"{kind} {key}"
    return None
