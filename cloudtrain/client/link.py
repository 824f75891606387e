"""The client's way to a machine and its agent, opened when first needed."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from types import TracebackType
from typing import TypeVar

from cloudtrain.agent.service import Service, Situation
from cloudtrain.client.lanes import Lanes
from cloudtrain.client.session import NoAgentError, Session
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.hosts.base import Host
from cloudtrain.providers import provider_for
from cloudtrain.recipes import agent as agent_recipe
from cloudtrain.recipes.probe import probe
from cloudtrain.recipes.site import Site
from cloudtrain.state import CONFIG_FILE, MachineRecord, State, Visit, client_id

T = TypeVar("T")


class Link:
    def __init__(self, machine: MachineRecord, state: State, console: Console) -> None:
        self.machine = machine
        self.state = state
        self.console = console
        self.provider = provider_for(machine, state, console)
        self._open = contextlib.ExitStack()
        self._open_others = contextlib.ExitStack()

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        with self._open_others:
            self.hang_up()

    def hang_up(self) -> None:
        """The next use connects anew. The other nodes may be at work, and are left alone."""
        self._open.close()
        for name in ("host", "site", "agent", "lanes"):
            self.__dict__.pop(name, None)

    @cached_property
    def others(self) -> "list[Link]":
        """The other nodes, if this is the first of several."""
        if self.provider.nodes > 1 and not self.provider.rents:
            self.adopt_corrections()
        records = self.provider.other_nodes()
        links = (Link(each, self.state, self.console) for each in records)
        return [self._open_others.enter_context(link) for link in links]

    def node(self, rank: int) -> "Link":
        if not 0 <= rank <= len(self.others):
            raise UsageError(f"There is no node {rank}: they go from 0 to {len(self.others)}.")
        return [self, *self.others][rank]

    def on_each(self, work: "Callable[[Link], T]", what: str, *, first: bool = True) -> list[T]:
        """On all nodes at once, or on all but the first. `what` is shown if there are several."""
        nodes = [self, *self.others] if first else self.others
        if not self.others:
            return [work(node) for node in nodes]
        marks = [f"[node {node.machine.rank}] " for node in nodes]
        with self.console.meanwhile(what, [partial(work, node) for node in nodes], marks) as done:
            pass
        return done

    @cached_property
    def host(self) -> Host:
        with self.console.working(f"Connecting to {self.provider.label}", announce=False):
            try:
                host = self.provider.connect()
            except CloudtrainError:
                if not self.adopt_corrections():
                    raise
                host = self.provider.connect()
        return self._open.enter_context(contextlib.closing(host))

    @cached_property
    def site(self) -> Site:
        host = self.host
        with self.console.working("Looking at the machine", announce=False):
            return Site(
                host, probe(host, self.provider.base_folder), self.console, self.machine.mirrors
            )

    @cached_property
    def agent(self) -> Service:
        if self.machine.root is None:
            raise CloudtrainError("The machine is not set up yet. Run `cloudtrain up`.")
        try:
            session = Session(self.host, self.command("serve"))
        except NoAgentError:
            # cloudtrain, or the host's Python, was upgraded since `up`.
            self.install_agent()
            session = Session(self.host, self.command("serve"))
        self._open.callback(session.close)
        return session.service

    @cached_property
    def lanes(self) -> Lanes:
        lanes = Lanes(self.host, self.command("serve"), self.agent)
        self._open.callback(lanes.close)
        return lanes

    @property
    def work_folder(self) -> str:
        if self.provider.in_place:
            return str(self.state.root)
        return f"{self.provider.project_folder}/work"

    @contextlib.contextmanager
    def minding_the_bill(self) -> Iterator[None]:
        """Whatever ends the command early, say what still costs money."""
        try:
            yield
        except (CloudtrainError, OSError, KeyboardInterrupt):
            if self.state.record.machine and self.provider.rents:
                self.console.say(f"\n{self.provider.bill()}")
            raise

    def lock(self, *, with_files: bool = False) -> Situation:
        """Take the machine's lock, until the job starts or we hang up."""
        return self.agent.lock(client_id(), with_files and not self.provider.in_place)

    def adopt_corrections(self) -> bool:
        """The record is enough for most commands, until the user mends a port or a key."""
        from cloudtrain.config import load_config

        with contextlib.suppress(CloudtrainError, OSError):
            settings = load_config(self.state.root / CONFIG_FILE).machine.model_dump()
            own = self.machine is self.state.record.machine and not isinstance(self.state, Visit)
            if own and settings != self.machine.settings:
                self.provider.adopt(settings)
                return True
        return False

    def install_agent(self) -> bool:
        return self.site.carry_out(agent_recipe.plan(self.site, backs_up=self.provider.rents))

    def command(self, verb: str) -> list[str]:
        agent = agent_recipe.command(str(self.machine.root), backs_up=self.provider.rents)
        record, folders = self.state.record, [self.provider.project_folder, self.work_folder]
        return [*agent, verb, *folders, record.outputs, record.checkpoints or ""]
