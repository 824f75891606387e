"""The interface of a provider."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.results import MachineStatus
from cloudtrain.state import MachineRecord, State

if TYPE_CHECKING:
    from cloudtrain.config import Config
    from cloudtrain.hosts.base import Host
    from cloudtrain.transfer.bucket import Bucket


class Provider(ABC):
    # Whether the job runs in the project folder itself, so that nothing is transferred.
    in_place = False
    # Whether the machine exists only for this project, and has a bucket for its backups.
    rents = False
    # The settings that make it this machine and no other.
    defining: tuple[str, ...] = ()

    def __init__(self, machine: MachineRecord, state: State, console: Console) -> None:
        self.machine = machine
        self.state = state
        self.console = console

    @property
    @abstractmethod
    def label(self) -> str:
        """The machine in a few words."""

    @property
    def base_folder(self) -> str:
        """Where on the host the `cloudtrain` folder goes."""
        return "~"

    @property
    def project_folder(self) -> str:
        return f"{self.machine.root}/projects/{self.machine.name}"

    @abstractmethod
    def connect(self) -> "Host": ...

    def acquire(self, config: "Config", *, yes: bool, data_size: int) -> bool:
        """Make the machine exist and run. Returns whether that took any change."""
        return False

    def preview(self, config: "Config", *, data_size: int) -> list[str] | None:
        """What `up` would do, if there is no running machine to look at."""
        return None

    def condition(self) -> MachineStatus:
        """As far as it can be known without logging in."""
        return MachineStatus("ready", self.machine.provider, self.label)

    def release(self, host: "Host | None") -> None:
        """Remove all that the project has there. `host` is None if it could not be reached."""
        if host is None:
            self.console.say(f"{self.project_folder} on {self.label} was left as it is.")
        elif (result := host.run(["rm", "-rf", "--", self.project_folder], timeout=3600)).exit_code:
            raise CloudtrainError(
                f"Can't remove {self.project_folder} on {self.label}. Remove it yourself, "
                f"then run `cloudtrain down` again.\n{result.text[-300:].strip()}"
            )

    def adopt(self, settings: dict[str, Any]) -> None:
        """Take over an edited `machine` section, unless it describes another machine."""
        old = self.machine.settings
        for key in ("provider", *self.defining):
            if settings.get(key) != old.get(key):
                raise UsageError(
                    f"`machine.{key}` has changed, but the project still uses {self.label}. Run "
                    "`cloudtrain down` first, which brings its results home, or undo the change."
                )
        self.machine.settings = settings

    def bill(self) -> str | None:
        """A sentence on what costs money while the project has this machine."""
        return None

    # For providers that rent.

    def limit(self, host: "Host", config: "Config") -> None:  # noqa: B027
        """Tell the machine when to stop by itself."""

    def bucket_address(self) -> tuple[str, str] | None:
        return None

    def bucket(self) -> "Bucket | None":
        return None

    def pause(self) -> None:  # noqa: B027
        """Stop paying for compute, and keep the disk."""

    def wake(self) -> None:  # noqa: B027
        """Undo `pause`."""
