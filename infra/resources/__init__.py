"""The kinds of resource that our Pulumi provider knows.

Each finds its own by name or tag. So `create` takes over what a killed `up` left, and `delete`
works with no Pulumi state at all, and twice.
"""

from typing import Protocol

from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import bucket, firewall, instance, network, role


class Kind(Protocol):
    def create(self, cloud: Cloud, inputs: dict[str, str]) -> dict[str, str]: ...

    def delete(self, cloud: Cloud) -> None: ...


# In the order of deletion.
KINDS: dict[str, Kind] = {
    "Instance": instance,
    "Bucket": bucket,
    "Role": role,
    "Firewall": firewall,
    "Network": network,
}
