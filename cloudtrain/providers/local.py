"""Training on this computer, in the project folder."""

import sys

from cloudtrain import state
from cloudtrain.errors import UsageError
from cloudtrain.hosts.base import Host
from cloudtrain.hosts.local import LocalHost
from cloudtrain.providers.base import Provider


class LocalProvider(Provider):
    in_place = True

    @property
    def label(self) -> str:
        return LocalHost.name

    @property
    def base_folder(self) -> str:
        return str(state.home() / "local")

    def connect(self) -> Host:
        if not sys.platform.startswith("linux"):
            raise UsageError(
                "The local provider needs Linux or WSL. "
                "Set `machine.provider` to ssh or aws in cloudtrain.yaml."
            )
        return LocalHost()
