"""The job's secrets in Parameter Store, where a spot machine's replacement finds them."""

import base64

from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.infra.cloud import Cloud

# A free parameter holds 4 KB. Base64 keeps out the braces that it refuses.
_MOST_BYTES = 3072


def check(secrets: dict[str, str]) -> None:
    for name, value in secrets.items():
        if len(_bytes(value)) > _MOST_BYTES:
            raise UsageError(f"With `spot`, a secret holds up to 3 KB. Split {name} in parts.")


def path(cloud: Cloud) -> str:
    return f"/cloudtrain/{cloud.name}"


def store(cloud: Cloud, secrets: dict[str, str]) -> None:
    check(secrets)
    held = _held(cloud) if secrets else {}
    for name, value in secrets.items():
        text = base64.b64encode(_bytes(value)).decode()
        if name not in held:
            cloud.ssm.put_parameter(
                Name=f"{path(cloud)}/{name}", Value=text, Type="SecureString", Tags=cloud.tags
            )
        elif held[name] != text:
            cloud.ssm.put_parameter(
                Name=f"{path(cloud)}/{name}", Value=text, Type="SecureString", Overwrite=True
            )


def read(cloud: Cloud, names: list[str]) -> dict[str, str]:
    held = _held(cloud) if names else {}
    if missing := [name for name in names if name not in held]:
        raise CloudtrainError(f"The secret {missing[0]} is gone from Parameter Store.")
    return {n: base64.b64decode(held[n]).decode(errors="surrogateescape") for n in names}


def create(cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]:
    """Nothing: their values must never pass through Pulumi's state."""
    return {}


def delete(cloud: Cloud) -> None:
    names = [f"{path(cloud)}/{name}" for name in _held(cloud)]
    for start in range(0, len(names), 10):
        cloud.ssm.delete_parameters(Names=names[start : start + 10])


def _held(cloud: Cloud) -> dict[str, str]:
    pages = cloud.ssm.get_paginator("get_parameters_by_path")
    return {
        each["Name"].rpartition("/")[2]: each["Value"]
        for page in pages.paginate(Path=path(cloud), WithDecryption=True)
        for each in page["Parameters"]
    }


def _bytes(value: str) -> bytes:
    return value.encode(errors="surrogateescape")
