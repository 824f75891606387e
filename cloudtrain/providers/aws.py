"""Training on an on-demand or a spot machine on EC2, with a bucket for its backups."""

import contextlib
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cloudtrain import aws_errors, state
from cloudtrain.agent.rental import Rental
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.hosts.base import Host
from cloudtrain.hosts.dialer import Dialer
from cloudtrain.hosts.ssh import SshHost
from cloudtrain.hosts.ssh_config import Route
from cloudtrain.infra import access, boot, prices
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.compute import OnDemand, Spot
from cloudtrain.infra.failover import NoRoomError, describe
from cloudtrain.infra.resources import firewall, group, role, secrets
from cloudtrain.providers.base import Provider
from cloudtrain.results import MachineState, MachineStatus, Spend
from cloudtrain.spending import books, costs
from cloudtrain.spending.limits import Account, Stint, Terms
from cloudtrain.spending.wishes import Wishes, require_budget
from cloudtrain.state import MachineRecord
from cloudtrain.transfer.bucket import Bucket
from cloudtrain.waiting import attempts

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

    from cloudtrain.config import Config
    from cloudtrain.infra.deployment import Deployment

_BOOT_SECONDS = 900
_BACKUP_SECONDS = 1800
# For this long a new instance may be missing from listings.
_LISTING_SECONDS = 120
# What a machine gets, past its limits, to hand over work that is only on its disk.
_RESCUE_SECONDS = 6 * 3600
_SHARED_NOTES = ("account", "region", "name", "type", "launched")
_STATES: dict[str, tuple[MachineState, str | None]] = {
    "unmade": ("starting", "`up` did not finish. Run it again, or `cloudtrain down` to clean up."),
    "pending": ("starting", "It is booting. Run `cloudtrain up` to wait for it."),
    "running": ("ready", None),
    "stopping": ("stopped", "`cloudtrain up` starts it."),
    "stopped": ("stopped", "`cloudtrain up` starts it."),
    "gone": ("none", "It was deleted. `cloudtrain down` fetches its backup and removes the rest."),
}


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
            return f"node {self.machine.rank} of {self.summary}"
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
        return f"While it runs, {self.summary} bills; it stops itself {stops}. {self._storage}"

    # Getting it

    @aws_errors.explained()
    def acquire(self, config: "Config", wishes: Wishes, *, yes: bool, data_size: int) -> bool:
        from cloudtrain.providers.renting import Renting

        if "launched" not in self.machine.cloud:
            Renting(self, config, wishes, data_size).rent(yes=yes)
        elif gone := (phases := self._phases()).get("gone"):
            raise CloudtrainError(f"AWS no longer has {gone.label}. {_STATES['gone'][1]}")
        elif phases.keys() & {"stopping", "stopped"}:
            account, terms = self._account(), wishes.terms(self.basis(), restart=True)
            require_budget(account, terms)
            spend = replace(account, terms=terms).report(time.time(), running=True)
            self.console.say(
                f"This starts {self.summary} again.\n{costs.allowance(spend, spot=self.spot)}"
            )
            self.console.confirm("Start it?", yes=yes)
            # A job that a limit has ended goes on only with `train --resume`.
            self._books.remove(books.JOB)
            self.publish(terms := wishes.terms(self.basis(), restart=True))
            wishes.grant(terms)
            self.state.save()
        elif phases.keys() == {"running"} and self.machine.prepared:
            return False
        for node in self._all_nodes():
            node._wake()
        return True

    @aws_errors.explained()
    def preview(self, config: "Config", wishes: Wishes, *, data_size: int) -> list[str] | None:
        from cloudtrain.providers.renting import Renting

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
        phase, found = self._look()
        machine_state, detail = _STATES[phase]
        if self.spot and phase == "pending":
            refusal = None if found else group.last_refusal(self.cloud)
            waits = (
                f"AWS has no machine yet ({refusal})" if refusal else "A new machine is on its way"
            )
            detail = f"{waits}; it takes over by itself."
        elif machine_state == "stopped":
            detail = f"{detail} {self._storage}"
        if self.nodes > 1 and 0 < (on := len(self._compute.running())) < self.nodes:
            rest = detail or "`cloudtrain up` starts the rest."
            detail = f"Of its {self.nodes} nodes, {on} {'is' if on == 1 else 'are'} on. {rest}"
        return MachineStatus(machine_state, "aws", self.summary, detail)

    def connect(self) -> Host:
        return SshHost(Dialer(self.route(), state.home() / "known_hosts", self.console.ask_secret))

    @aws_errors.explained()
    def route(self) -> Route:
        notes, (phase, found) = self.machine.cloud, self._look()
        if not self.lets_us_in:
            raise UnreachableError(f"This computer has no key for {self.label}.")
        if not (found and phase == "running"):
            machine_state, detail = _STATES[phase]
            raise UnreachableError(f"Can't log in to {self.label} ({machine_state}). {detail}")
        # If our address can't be looked up, it may well be the one that was admitted.
        with contextlib.suppress(UnreachableError):
            firewall.admit(self.cloud, self.client_range(self.cloud))
        return Route(
            found.get("PublicIpAddress", ""),
            int(notes["port"]),
            boot.USER,
            identity_files=[self.key_file],
            identities_only=True,
            host_key=notes["host_key"],
            uses_given_password=False,
        )

    # Its money

    def basis(self) -> Terms:
        old = self.machine.terms
        return Terms(price=old.price, currency=old.currency, stop_command=boot.STOP_COMMAND)

    @aws_errors.explained()
    def publish(self, terms: Terms) -> None:
        if self.spot and terms.deadline:
            group.set_deadline(self.cloud, terms.deadline)
        record = self.state.record
        self._books.write(books.RECORD, books.Label(record.outputs, record.checkpoints, self.spot))
        self._books.set_backstop(replace(self._account(), terms=terms).backstop(time.time()))
        self._books.write(books.TERMS, terms)

    @aws_errors.explained()
    def spend(self) -> Spend:
        running = self._look()[0] in ("pending", "running")
        return self._account().report(time.time(), running=running)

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
        awake = self.spot and self._look()[0] in ("pending", "running")
        return awake and self._books.get(books.JOB) is not None

    @aws_errors.explained()
    def cancel_job(self) -> None:
        self._books.remove(books.JOB)

    @aws_errors.explained()
    def bucket(self) -> Bucket | None:
        with aws_errors.tolerating("NoSuchBucket"):
            return Bucket(self.cloud.s3, self.cloud.name)
        return None

    # Giving it back

    @aws_errors.explained()
    def is_sealed(self) -> bool:
        phase, found = self._look()
        if phase not in ("stopping", "stopped") or self.spot:
            return phase in ("stopped", "gone", "unmade")
        last = self._books.account(self.machine.terms).stints[-1:]
        return any(s.sealed and found and s.end > found["LaunchTime"].timestamp() for s in last)

    @aws_errors.explained()
    def seal(self) -> None:
        phase, found = self._look()
        guarded = any(stint.epoch for stint in self._account().stints)
        if self.is_sealed() or not guarded:
            return
        self.cancel_job()
        late = f"There is no word from {self.label} that it has backed up its disk."
        with self.console.working(f"Waiting for {self.label} to back up and stop"):
            if self.spot and not found:
                self._compute.stop()
            else:
                serial = self._order(halt=True, lift=phase in ("stopping", "stopped"))
                for _ in attempts(30 if phase == "running" else _BOOT_SECONDS, late):
                    if any(stint.serial == serial for stint in self._books.account(Terms()).stints):
                        break
                    if self._look()[0] == "stopped":
                        if self.spot:
                            break
                        self._start()
            for _ in attempts(_BACKUP_SECONDS, late):
                if self._look()[0] in ("stopped", "gone"):
                    break
        if not self.is_sealed():
            raise CloudtrainError(late)

    @aws_errors.explained()
    def pause(self) -> None:
        if self.spot and self._look()[0] == "running":
            # Its disk goes with it, so it must back up first.
            self._order(halt=True, lift=False)
        else:
            self._compute.stop()

    @aws_errors.explained()
    def wake_for_rescue(self, *, yes: bool) -> None:
        if self._account().outcome == "budget":
            question = "The budget is used up. Start the machine to fetch from its disk?"
            self.console.confirm(question, yes=yes)
        self._order(halt=False, lift=True)
        for node in self._all_nodes():
            if node._look()[0] != "gone":
                node._wake()

    @aws_errors.explained()
    def release(self, host: Host | None) -> None:
        with self.console.working(f"Removing {self.summary}, its disk and its bucket"):
            self.deployment().destroy(spot=self.spot)

    def remove(self) -> None:
        """Before another region is tried."""
        self.release(None)
        self.machine.cloud.clear()
        self.__dict__.pop("cloud", None)

    # Shared with Renting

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
    def _books(self) -> books.Books:
        return books.Books(self.cloud.s3, self.cloud.name)

    @property
    def _compute(self) -> OnDemand:
        return (Spot if self.spot else OnDemand)(self.cloud, self.machine.rank)

    @property
    def _storage(self) -> str:
        what = "bucket bills" if self.spot else "disk and bucket bill"
        return f"Its {what} until `cloudtrain down`."

    def _look(self) -> "tuple[str, InstanceTypeDef | None]":
        """One of _STATES, and the instance if AWS lists it."""
        notes, (phase, found) = self.machine.cloud, self._compute.look()
        if "launched" not in notes and not found and phase != "pending":
            return "unmade", None
        if phase == "missing":
            new = time.time() - int(notes["launched"]) < _LISTING_SECONDS
            return "pending" if new else "gone", None
        if found:
            notes["type"] = found["InstanceType"]
        if found and phase == "running" and notes.get("instance") != found["InstanceId"]:
            if not (known := boot.introduction(self._books, found["InstanceId"])):
                return "pending" if "launched" in notes else "unmade", found
            notes.update(instance=found["InstanceId"], port=known[0], host_key=known[1])
        return phase, found

    def _all_nodes(self) -> "list[AwsProvider]":
        others = [AwsProvider(each, self.state, self.console) for each in self.other_nodes()]
        for each in others:
            each.cloud = self.cloud
        return [self, *others]

    def _phases(self) -> "dict[str, AwsProvider]":
        """With a node that is in it."""
        return {node._look()[0]: node for node in self._all_nodes()}

    def _account(self) -> Account:
        """As the bucket has it, and as AWS's listing brings it up to date."""
        known = [self.machine.terms, self._books.read(books.TERMS, Terms) or Terms()]
        account = self._books.account(max(known, key=lambda terms: terms.serial))
        phase, found = self._compute.look()
        if found and phase in ("pending", "running"):
            account.add(Stint(account.terms.serial, found["LaunchTime"].timestamp(), time.time()))
        return account

    def _order(self, *, halt: bool, lift: bool) -> int:
        """Terms for the time being: the record keeps the user's own."""
        terms = replace(self._account().terms.reissued(), halt=halt)
        if lift:
            terms.budget, terms.time = None, _RESCUE_SECONDS
            terms.deadline = time.time() + _RESCUE_SECONDS
        self.publish(terms)
        return terms.serial

    def _start(self) -> None:
        try:
            self._compute.start()
        except NoRoomError as error:
            kept = "The bucket is" if self.spot else "Its disk is"
            raise CloudtrainError(
                f"AWS has no room to start {self.summary}:\n{describe(error.attempts)}\n{kept} "
                "kept, and `cloudtrain fetch` brings its backup home. Try again later."
            ) from error

    def _wake(self) -> None:
        late = f"No word from {self.label}. Run `cloudtrain up` again, or `cloudtrain down`."
        with self.console.working(f"Waiting for {self.label} to start"):
            started = False
            for _ in attempts(_BOOT_SECONDS, late):
                phase, found = self._look()
                if phase == "gone" or (phase == "stopped" and started):
                    reason = found.get("StateReason", {}).get("Message") if found else None
                    raise CloudtrainError(
                        f"It ended while it was starting ({reason or 'a limit, or AWS'}). "
                        "`cloudtrain status` says what is left of it."
                    )
                if phase == "stopped":
                    self._start()
                started |= phase in ("pending", "running")
                if phase == "running":
                    break
            self.state.save()
            late = f"SSH does not get through to {self.label}. Check `machine.ssh_cidr`."
            for _ in attempts(_BOOT_SECONDS / 3, late):
                # Early in a boot, sshd answers but refuses every login.
                with contextlib.suppress(CloudtrainError):
                    self.connect().close()
                    break
