"""What the verbs can ask of AWS."""

import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain import state
from cloudtrain.agent.rental import Rental
from cloudtrain.basics import aws_errors
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host
from cloudtrain.hosts.dialer import Dialer
from cloudtrain.hosts.ssh import SshHost
from cloudtrain.hosts.ssh_config import Route
from cloudtrain.infra import access, boot, prices
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import role, secrets
from cloudtrain.providers.aws.ledger import Ledger
from cloudtrain.providers.aws.node import STATES, Node
from cloudtrain.providers.base import Provider
from cloudtrain.providers.wishes import Wishes, require_budget
from cloudtrain.records.results import MachineStatus, Spend
from cloudtrain.spending import costs
from cloudtrain.spending.books import JOB, Books
from cloudtrain.spending.limits import Terms
from cloudtrain.state import MachineRecord
from cloudtrain.transfer.bucket import Bucket

if TYPE_CHECKING:
    from cloudtrain.config import Config
    from cloudtrain.infra.deployment import Deployment

_SHARED_NOTES = ("account", "region", "name", "type", "launched")


class AwsProvider(Provider):
    rents = True
    defining = ("gpu", "regions", "instance_type", "disk", "spot", "nodes")

    @property
    def spot(self) -> bool:
        return bool(self.machine.settings.get("spot"))

    @property
    def label(self) -> str:
        notes = self.machine.cloud
        kind = "spot " * self.spot + notes.get("type", "machine")
        if self.nodes > 1:
            return f"{kind} #{self.machine.rank}"
        return f"the {kind} in {notes.get('region', 'AWS')}"

    @property
    def nodes(self) -> int:
        return int(self.machine.settings.get("nodes", 1))

    @property
    def summary(self) -> str:
        notes = self.machine.cloud
        kind, region = notes.get("type", "machine"), notes.get("region", "AWS")
        return f"the group of {self.nodes} x {kind} in {region}" if self.nodes > 1 else self.label

    def other_nodes(self) -> list[MachineRecord]:
        shared = {key: value for key, value in self.machine.cloud.items() if key in _SHARED_NOTES}
        for each in (others := super().other_nodes()):
            each.cloud |= shared
        return others

    @property
    def key_file(self) -> Path:
        return self.state.machine_folder / "key"

    @property
    def lets_us_in(self) -> bool:
        return self.key_file.exists()

    def bill(self) -> str:
        stops = costs.stopping(self.machine.terms)
        return f"While it runs, {self.summary} bills; it stops itself {stops}. {self.storage}"

    # Getting it

    @aws_errors.explained()
    def acquire(self, config: "Config", wishes: Wishes, *, yes: bool, data_size: int) -> bool:
        from cloudtrain.providers.aws.renting import Renting

        if "launched" not in self.machine.cloud:
            Renting(self, config, wishes, data_size).rent(yes=yes)
        elif gone := (phases := self._phases()).get("gone"):
            raise CloudtrainError(f"AWS no longer has {gone.label}. {STATES['gone'][1]}")
        elif phases.keys() & {"stopping", "stopped"}:
            account, terms = self._ledger.account(), wishes.terms(self.basis(), restart=True)
            require_budget(account, terms)
            spend = replace(account, terms=terms).report(time.time(), running=True)
            self.console.say(
                f"This starts {self.summary} again.\n{costs.allowance(spend, spot=self.spot)}"
            )
            self.console.confirm("Start it?", yes=yes)
            # A job that a limit has ended goes on only with `train --resume`.
            self.books.remove(JOB)
            self.publish(terms := wishes.terms(self.basis(), restart=True))
            wishes.grant(terms)
            self.state.save()
        elif phases.keys() == {"running"} and self.machine.prepared:
            return False
        for node in self._all_nodes():
            node._node.wake()
        return True

    @aws_errors.explained()
    def preview(self, config: "Config", wishes: Wishes, *, data_size: int) -> list[str] | None:
        from cloudtrain.providers.aws.renting import Renting

        if "launched" in self.machine.cloud:
            running = self._phases().keys() == {"running"}
            return None if running else [f"Starting {self.summary}, and installing what it lacks"]
        renting = Renting(self, config, wishes, data_size)
        image, target = renting.first.image, renting.first.target
        bare = target and image.kind != "deep-learning"
        return [
            f"Renting {renting.summary}",
            renting.limits,
            f"Booting the {image.kind} image {image.id}",
            *([f"Installing NVIDIA driver {target.driver}"] if target and bare else []),
            f"Installing {config.choose_stack(target).label}",
        ]

    @aws_errors.explained()
    def condition(self) -> MachineStatus:
        return self._node.condition()

    @aws_errors.explained()
    def route(self) -> Route:
        return self._node.route()

    def connect(self) -> Host:
        return SshHost(Dialer(self.route(), state.home() / "known_hosts", self.console.ask_secret))

    # Its money

    def basis(self) -> Terms:
        old = self.machine.terms
        return Terms(price=old.price, currency=old.currency, stop_command=boot.STOP_COMMAND)

    @aws_errors.explained()
    def publish(self, terms: Terms) -> None:
        self._ledger.publish(terms)

    @aws_errors.explained()
    def spend(self) -> Spend:
        phase, account = self._node.look()[0], self._ledger.account()
        found = account.report(time.time(), running=phase in ("pending", "running"))
        # The books went with the bucket.
        return replace(found, spent=None) if phase == "gone" and not account.stints else found

    def listed_price(self, item: str) -> prices.Price | None:
        return prices.listed(self.cloud, [item], state.price_cache()).get(item)

    def download_price(self) -> float | None:
        price = self.listed_price(prices.DATA_OUT)
        return price and price.amount

    # Its job

    def rental(self) -> Rental:
        notes = self.machine.cloud
        return Rental(notes["name"], notes["region"], self.spot, leads=not self.machine.rank)

    @aws_errors.explained()
    def provide_for_replacement(self, config: "Config", values: dict[str, str]) -> None:
        secrets.store(self.cloud, values)
        role.allow_reading(self.cloud, [s for s in config.data.values() if s.startswith("s3://")])

    @aws_errors.explained()
    def will_resume(self) -> bool:
        awake = self.spot and self._node.look()[0] in ("pending", "running")
        return awake and self.books.get(JOB) is not None

    @aws_errors.explained()
    def cancel_job(self) -> None:
        self.books.remove(JOB)

    @aws_errors.explained()
    def bucket(self) -> Bucket | None:
        with aws_errors.tolerating("NoSuchBucket"):
            return Bucket(self.cloud.s3, self.cloud.name)
        return None

    # Giving it back

    @aws_errors.explained()
    def is_sealed(self) -> bool:
        return self._ledger.is_sealed()

    @aws_errors.explained()
    def seal(self) -> None:
        self._ledger.seal()

    @aws_errors.explained()
    def pause(self) -> None:
        if self.spot and self._node.look()[0] == "running":
            # Its disk goes with it, so it must back up first.
            self._ledger.order(halt=True, lift=False)
        else:
            self._node.compute.stop()

    @aws_errors.explained()
    def wake_for_rescue(self, *, yes: bool) -> None:
        if self._ledger.account().outcome == "budget":
            question = "The budget is used up. Start the machine to fetch from its disk?"
            self.console.confirm(question, yes=yes)
        self._ledger.order(halt=False, lift=True)
        for node in self._all_nodes():
            if node._node.look()[0] != "gone":
                node._node.wake()

    @aws_errors.explained()
    def release(self, host: Host | None) -> None:
        with self.console.working(
            f"Removing {self.summary}, its disk{'s' * (self.nodes > 1)} and its bucket"
        ):
            self.deployment().destroy(spot=self.spot)

    def remove(self) -> None:
        """Before another region is tried."""
        self.release(None)
        self.machine.cloud.clear()
        self.__dict__.pop("cloud", None)

    # Shared with the modules beside this one

    def deployment(self) -> "Deployment":
        from cloudtrain.infra.deployment import Deployment

        folder, mirror = self.state.machine_folder / "pulumi", self.machine.mirrors.get("conda")
        return Deployment(folder, self.cloud, self.console, mirror)

    @cached_property
    def cloud(self) -> Cloud:
        notes = self.machine.cloud
        cloud = Cloud(notes["region"], notes["name"])
        # In another account everything would look deleted while it bills on.
        if (account := cloud.sts.get_caller_identity()["Account"]) != notes["account"]:
            raise CloudtrainError(
                f"You rented {self.label} with AWS account {notes['account']}, but these "
                f"credentials are those of {account}. Switch back, for example with AWS_PROFILE."
            )
        return cloud

    def client_range(self, cloud: Cloud) -> str:
        return self.machine.settings.get("ssh_cidr") or access.own_address(in_china=cloud.in_china)

    def note(self, **notes: str) -> None:
        self.machine.cloud.update(notes)
        self.state.save()

    @property
    def books(self) -> Books:
        return Books(self.cloud.s3, self.cloud.name)

    @property
    def storage(self) -> str:
        what = "bucket bills" if self.spot else "disk and bucket bill"
        return f"Its {what} until `cloudtrain down`."

    @property
    def _node(self) -> Node:
        return Node(self)

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self)

    def _all_nodes(self) -> "list[AwsProvider]":
        others = [AwsProvider(each, self.state, self.console) for each in self.other_nodes()]
        for each in others:
            each.cloud = self.cloud
        return [self, *others]

    def _phases(self) -> "dict[str, AwsProvider]":
        """With a node that is in it."""
        return {node._node.look()[0]: node for node in self._all_nodes()}
