"""Training on a machine that the user has an SSH login for."""

import contextlib
from dataclasses import replace
from functools import cached_property
from typing import Any

from cloudtrain import state
from cloudtrain.errors import UsageError
from cloudtrain.hosts.address import parse_address
from cloudtrain.hosts.base import Host
from cloudtrain.hosts.dialer import Dialer
from cloudtrain.hosts.ssh import SshHost
from cloudtrain.hosts.ssh_config import Route, find_route
from cloudtrain.providers.base import Provider
from cloudtrain.spending import costs


class SshProvider(Provider):
    defining = ("host", "dir")

    @property
    def label(self) -> str:
        return str(parse_address(self.machine.settings["host"]))

    @property
    def base_folder(self) -> str:
        return self.machine.settings.get("dir") or "~"

    def connect(self) -> Host:
        return SshHost(self._dialer)

    def route(self) -> Route:
        return find_route(self.machine.settings["host"], self.machine.settings.get("identity_file"))

    def adopt(self, settings: dict[str, Any]) -> None:
        # A rented container often comes back from a restart on another port, with its disk.
        if settings["provider"] == "ssh" and settings["host"] != self.machine.settings["host"]:
            moved = SshProvider(replace(self.machine, settings=settings), self.state, self.console)
            with contextlib.closing(moved.connect()) as host:
                if host.run(["test", "-d", self.project_folder]).exit_code:
                    raise UsageError(
                        f"`machine.host` has changed, but the project is still on {self.label}. "
                        "Run `cloudtrain down` first, which brings its results home; if that "
                        "machine is gone for good, `cloudtrain down --discard`."
                    )
            self.machine.settings["host"] = settings["host"]
        super().adopt(settings)
        self.__dict__.pop("_dialer", None)

    def bill(self) -> str:
        terms = self.machine.terms
        if terms.stop_command and (terms.idle or terms.time or terms.budget):
            return f"{self.label} bills until it stops itself, {costs.stopping(terms)}."
        until = "`cloudtrain down`" if terms.stop_command else "you stop it with its provider"
        return f"If {self.label} is rented, it bills until {until}."

    @cached_property
    def _dialer(self) -> Dialer:
        return Dialer(self.route(), state.home() / "known_hosts", self.console.ask_secret)
