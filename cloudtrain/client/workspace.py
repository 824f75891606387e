"""A project folder's config, record and lock, and the link to its machine."""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError, explained
from cloudtrain.state import CONFIG_FILE, MachineRecord, State, has_id

if TYPE_CHECKING:
    from cloudtrain.client.link import Link
    from cloudtrain.config import Config

_LOGIN = "login"


def find_root(start: Path) -> Path:
    for folder in (start, *start.parents) if start.exists() else ():
        if (folder / CONFIG_FILE).is_file() or has_id(folder):
            return folder
    if (start / "cloudtrain.yml").exists():
        raise UsageError(f"Rename {start / 'cloudtrain.yml'} to {CONFIG_FILE}.")
    raise UsageError(f"There is no {CONFIG_FILE} in or above {start}. Run `cloudtrain init`.")


class Workspace:
    def __init__(self, root: Path, console: Console, visit: State | None = None) -> None:
        self._root = root
        self._visit = visit
        self._console = console

    @explained()
    def config(self) -> "Config":
        from cloudtrain.config import load_config

        if not (self._root / CONFIG_FILE).is_file():
            raise UsageError(f"{self._root / CONFIG_FILE} is missing. Run `cloudtrain init`.")
        return load_config(self._root / CONFIG_FILE)

    def mirrors(self) -> dict[str, str]:
        return self.config().mirrors.model_dump(exclude_none=True)

    def state(self) -> State:
        return self._visit or State(self._root)

    def with_outputs(self) -> State:
        """A record that knows where the outputs are: with no machine, the config says."""
        state = self.state()
        if not state.record.machine:
            config = self.config()
            state.record.outputs, state.record.checkpoints = config.outputs, config.checkpoints
        return state

    def link_if_any(self, state: State) -> "AbstractContextManager[Link | None]":
        return self.link(state) if state.record.machine else contextlib.nullcontext()

    def link_for_login(self, *, lasting: bool = False) -> "Link":
        """With `lasting`, for logins that may come at any later time."""
        link = self.link(self.state())
        known = link.machine.open_to_others or (link.machine.touched == _LOGIN and not lasting)
        if link.provider.rents and link.machine.root and not known:
            # What the user writes there is in no backup, so `down` must look at the disk.
            with self.changing() as state:
                link = self.link(state)
                link.machine.touched, link.machine.open_to_others = _LOGIN, lasting
                state.save()
        return link

    @contextlib.contextmanager
    def changing(self) -> Iterator[State]:
        with explained():
            state = self.state()
            with state.locked():
                yield state

    def link(self, state: State, config: "Config | None" = None, *, new: bool = False) -> "Link":
        """With `new`, to the machine that the config describes if the project has none."""
        from cloudtrain.client.link import Link

        machine, settings = state.record.machine, config.machine.model_dump() if config else {}
        if machine is None and config and new:
            name = state.name_machine(config.name or self._root.name)
            machine = MachineRecord(config.machine.provider, name, settings)
        if machine is None:
            raise CloudtrainError("The project has no machine. Run `cloudtrain up` first.")
        link = Link(machine, state, self._console)
        if config:
            link.provider.adopt(settings)
            machine.mirrors = config.mirrors.model_dump(exclude_none=True)
            state.record.outputs, state.record.checkpoints = config.outputs, config.checkpoints
        return link

    @contextlib.contextmanager
    def anywhere(self) -> Iterator[tuple["Link", "Config"]]:
        """The project's machine or, if it has none, this computer for the time being."""
        from cloudtrain.config import Machine

        config = self.config()
        with self.changing() as state:
            if state.record.machine is None:
                # The setup command was written for a machine that is given back afterwards.
                keys = {"name": "borrowed", "machine": Machine(gpu="none"), "setup": None}
                if config.machine.provider != "local" and (config.python or "")[:1] in ("/", "~"):
                    keys["python"] = None
                config = config.model_copy(update=keys)
            with self.link(state, config, new=True) as link:
                yield link, config
