"""The kinds of resource that our Pulumi provider knows.

Each finds its own by name or tag. So `create` takes over what a killed `up` left, and `delete`
works with no Pulumi state at all, and twice.
"""

from typing import Protocol

from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import (
    bucket,
    firewall,
    group,
    instance,
    network,
    placement,
    role,
    secrets,
    template,
)


class Kind(Protocol):
    def create(self, cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]: ...

    def delete(self, cloud: Cloud) -> None: ...


# In the order of deletion. A group would replace an instance that went before it.
KINDS: dict[str, Kind] = {
    "Group": group,
    "Instance": instance,
    "Secrets": secrets,
    "Template": template,
    "Firewall": firewall,
    "Placement": placement,
    "Role": role,
    "Network": network,
    "Bucket": bucket,
}
SPOT_ONLY = ("Group", "Template", "Secrets")
