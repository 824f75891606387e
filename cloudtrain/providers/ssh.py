"""Training on a machine that the user has an SSH login for."""

import contextlib
from dataclasses import replace
from functools import cached_property
from typing import Any

from cloudtrain import state
from cloudtrain.basics.words import names_text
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
        return str(parse_address(self._host))

    @property
    def nodes(self) -> int:
        return len(self.machine.settings["host"])

    @property
    def summary(self) -> str:
        return names_text([str(parse_address(each)) for each in self.machine.settings["host"]])

    @property
    def project_folder(self) -> str:
        # A cluster's machines often share their home folders.
        return super().project_folder + (f"-{self.machine.rank}" if self.machine.rank else "")

    @property
    def base_folder(self) -> str:
        return self.machine.settings.get("dir") or "~"

    def connect(self) -> Host:
        return SshHost(self._dialer)

    def route(self) -> Route:
        return find_route(self._host, self.machine.settings.get("identity_file"))

    def adopt(self, settings: dict[str, Any]) -> None:
        # A rented container often comes back from a restart on another port, with its disk.
        if settings["provider"] == "ssh" and len(settings["host"]) == self.nodes:
            for node in (self.machine, *self.other_nodes()):
                SshProvider(node, self.state, self.console)._require_project(settings)
            self.machine.settings["host"] = settings["host"]
        super().adopt(settings)
        self.__dict__.pop("_dialer", None)

    def bill(self) -> str:
        terms = self.machine.terms
        it = self.label if self.nodes == 1 else f"each of the {self.nodes} machines"
        if terms.stop_command and (terms.idle or terms.time or terms.budget):
            return f"You pay for {it} until it stops itself, {costs.stopping(terms)}."
        until = "`cloudtrain down`" if terms.stop_command else "you stop it with its provider"
        return f"If {it} is rented, it bills until {until}."

    def _require_project(self, settings: dict[str, Any]) -> None:
        moved = SshProvider(replace(self.machine, settings=settings), self.state, self.console)
        if moved._host != self._host and self.machine.root:
            with contextlib.closing(moved.connect()) as host:
                if host.run(["test", "-d", self.project_folder]).exit_code:
                    raise UsageError(
                        f"`machine.host` has changed, but the project is still on {self.label}. "
                        "Run `cloudtrain down` first, which brings its results home; if that "
                        "machine is gone for good, `cloudtrain down --discard`."
                    )

    @property
    def _host(self) -> str:
        return str(self.machine.settings["host"][self.machine.rank])

    @cached_property
    def _dialer(self) -> Dialer:
        return Dialer(self.route(), state.home() / "known_hosts", self.console.ask_secret)
