"""The interface of a provider."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.records.results import MachineStatus, Spend
from cloudtrain.spending.limits import Terms
from cloudtrain.spending.money import parse_money
from cloudtrain.state import MachineRecord, State

if TYPE_CHECKING:
    from cloudtrain.agent.rental import Rental
    from cloudtrain.config import Config
    from cloudtrain.hosts.base import Host
    from cloudtrain.hosts.ssh_config import Route
    from cloudtrain.providers.wishes import Wishes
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
    def nodes(self) -> int:
        return 1

    @property
    def summary(self) -> str:
        """All the nodes in a few words."""
        return self.label

    def other_nodes(self) -> list[MachineRecord]:
        """Their records, in step with the first one's. Each node has a provider of its own."""
        first = self.machine
        if first.rank:
            return []
        for rank in range(len(first.others) + 1, self.nodes):
            first.others.append(MachineRecord(first.provider, first.name, {}, rank=rank))
        for each in first.others:
            each.settings, each.mirrors = first.settings, first.mirrors
        return first.others

    @property
    def spot(self) -> bool:
        """Whether the machine may be lost, and replaced, at any time."""
        return False

    @property
    def lets_us_in(self) -> bool:
        return True

    @property
    def base_folder(self) -> str:
        """Where on the host the `cloudtrain` folder goes."""
        return "~"

    @property
    def project_folder(self) -> str:
        return f"{self.machine.root}/projects/{self.machine.name}"

    @abstractmethod
    def connect(self) -> "Host": ...

    def route(self) -> "Route | None":
        """How SSH gets there now."""
        return None

    def acquire(self, config: "Config", wishes: "Wishes", *, yes: bool, data_size: int) -> bool:
        """Make the machine exist and run. Returns whether that took any change."""
        return False

    def preview(self, config: "Config", wishes: "Wishes", *, data_size: int) -> list[str] | None:
        """What `up` would do, if there is no running machine to look at."""
        return None

    def condition(self) -> MachineStatus:
        """As far as it can be known without logging in."""
        return MachineStatus("ready", self.machine.provider, self.summary)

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

    def basis(self) -> Terms:
        """The part of the terms that comes with the machine."""
        settings = self.machine.settings
        price, currency = parse_money(settings["price"]) if settings.get("price") else (None, None)
        command = None if self.in_place else settings.get("stop_command")
        price = price and price * self.nodes
        return Terms(price=price, currency=currency, stop_command=command, job_only=self.in_place)

    # For providers that rent.

    def publish(self, terms: Terms) -> None:  # noqa: B027
        """Put them where they hold with no agent, and for the next machine."""

    def spend(self) -> Spend | None:
        """As far as it can be known without logging in."""
        return None

    def download_price(self) -> float | None:
        """Per GB."""
        return None

    def rental(self) -> "Rental | None":
        return None

    def bucket(self) -> "Bucket | None":
        return None

    def provide_for_replacement(self, config: "Config", values: dict[str, str]) -> None:  # noqa: B027
        """Let a new spot machine read the job's secrets and data."""

    def will_resume(self) -> bool:
        """Whether a new machine takes over the job if this one is lost."""
        return False

    def cancel_job(self) -> None:  # noqa: B027
        """Undo that."""

    def is_sealed(self) -> bool:
        """Whether there is no disk that could hold newer work than the bucket."""
        return False

    def seal(self) -> None:  # noqa: B027
        """Have the machine stop its job, back up and stop, with no login."""

    def pause(self) -> None:  # noqa: B027
        """Stop paying for compute, and keep the storage."""

    def wake_for_rescue(self, *, yes: bool) -> None:  # noqa: B027
        """Start it, even past its limits, to fetch from its disk."""
