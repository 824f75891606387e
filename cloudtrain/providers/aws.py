"""Training on an on-demand EC2 instance, with a bucket for its backups."""

import contextlib
import os
import time
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cloudtrain import aws_errors, state
from cloudtrain.console import duration_text
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.hosts.base import Host
from cloudtrain.hosts.dialer import Dialer
from cloudtrain.hosts.ssh import SshHost
from cloudtrain.hosts.ssh_config import Route
from cloudtrain.infra import access, boot
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.resources import firewall, instance
from cloudtrain.providers.base import Provider
from cloudtrain.results import MachineState, MachineStatus
from cloudtrain.transfer.bucket import Bucket
from cloudtrain.waiting import attempts

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

    from cloudtrain.config import Config
    from cloudtrain.infra.deployment import Deployment
    from cloudtrain.infra.offers import Offer

_BOOT_SECONDS = 900
# For this long a new instance may be missing from listings.
_LISTING_SECONDS = 120
_STATES: dict[str, tuple[MachineState, str | None]] = {
    "unmade": ("starting", "`up` did not finish. Run it again, or `cloudtrain down` to clean up."),
    "pending": ("starting", "It is booting. Run `cloudtrain up` to wait for it."),
    "running": ("ready", None),
    "stopped": ("stopped", "`cloudtrain up` starts it. Its disk and bucket bill until `down`."),
    "gone": ("none", "It was deleted. `cloudtrain down` fetches its backup and removes the rest."),
}


class AwsProvider(Provider):
    rents = True
    defining = ("gpu", "regions", "instance_type", "disk")

    @property
    def label(self) -> str:
        notes = self.machine.cloud
        return f"the {notes.get('type', 'machine')} in {notes.get('region', 'AWS')}"

    def bill(self) -> str:
        idle = duration_text(int(self.machine.cloud["idle"]))
        return (
            f"While it runs, {self.label} bills; it stops itself after {idle} of idleness. "
            "Its disk and bucket bill until `cloudtrain down` has finished."
        )

    @aws_errors.explained()
    def acquire(self, config: "Config", *, yes: bool, data_size: int) -> bool:
        if "instance" not in self.machine.cloud:
            self._rent(config, yes, data_size)
        elif (phase := self._look()[0]) == "gone":
            raise CloudtrainError(f"AWS no longer has {self.label}. {_STATES[phase][1]}")
        elif phase == "stopped":
            self.console.confirm(f"Start {self.label} again? It bills by the hour.", yes=yes)
        elif phase == "running" and self.machine.prepared:
            return False
        self.wake()
        return True

    @aws_errors.explained()
    def preview(self, config: "Config", *, data_size: int) -> list[str] | None:
        from cloudtrain.infra.offers import find_offers

        if "instance" in self.machine.cloud:
            running = self._look()[0] == "running"
            return None if running else [f"Starting {self.label}, and installing what it lacks"]
        offers = find_offers(config, data_size)
        image, target = offers[0].image, offers[0].target
        bare = target and image.kind != "deep-learning"
        return [
            f"Renting {_describe(offers)}",
            f"Booting the {image.kind} image {image.id}",
            *([f"Installing NVIDIA driver {target.driver}"] if target and bare else []),
            f"Installing {config.choose_stack(target).label}",
        ]

    @aws_errors.explained()
    def condition(self) -> MachineStatus:
        machine_state, detail = _STATES[self._look()[0]]
        return MachineStatus(machine_state, "aws", self.label, detail)

    @aws_errors.explained()
    def connect(self) -> Host:
        notes, (phase, found) = self.machine.cloud, self._look()
        if not (found and phase == "running" and "host_key" in notes):
            machine_state, detail = _STATES["pending" if phase == "running" else phase]
            raise UnreachableError(f"Can't log in to {self.label} ({machine_state}). {detail}")
        # If our address can't be looked up, it may well be the one that was admitted.
        with contextlib.suppress(UnreachableError):
            firewall.admit(self._cloud, self._client_range(self._cloud))
        route = Route(
            found.get("PublicIpAddress", ""),
            int(notes["port"]),
            boot.USER,
            identity_files=[self.state.machine_folder / "key"],
            identities_only=True,
            host_key=notes["host_key"],
            uses_given_password=False,
        )
        return SshHost(Dialer(route, state.home() / "known_hosts", self.console.ask_secret))

    def limit(self, host: Host, config: "Config") -> None:
        idle = str(config.limits.idle)
        if idle != self.machine.cloud["idle"]:
            if host.run(["tee", boot.IDLE_FILE], stdin=f"{idle}\n".encode()).exit_code:
                raise CloudtrainError(f"Can't set the idle limit on {self.label}. Check its disk.")
            self._note(idle=idle)

    def bucket_address(self) -> tuple[str, str]:
        return self.machine.cloud["name"], self.machine.cloud["region"]

    @aws_errors.explained()
    def bucket(self) -> Bucket | None:
        with aws_errors.tolerating("NoSuchBucket"):
            return Bucket(self._cloud.s3, self._cloud.name)
        return None

    @aws_errors.explained()
    def pause(self) -> None:
        phase, found = self._look()
        if found and phase in ("pending", "running"):
            self._cloud.ec2.stop_instances(InstanceIds=[found["InstanceId"]])

    @aws_errors.explained()
    def wake(self) -> None:
        late = f"No word from {self.label}. Run `cloudtrain up` again, or `cloudtrain down`."
        with self.console.working(f"Waiting for {self.label} to start"):
            for _ in attempts(_BOOT_SECONDS, late):
                phase, found = self._look()
                if phase == "gone":
                    reason = found.get("StateReason", {}).get("Message") if found else None
                    raise CloudtrainError(
                        f"AWS ended {self.label}: {reason}. Run `cloudtrain down`."
                    )
                if found and found["State"]["Name"] == "stopped":
                    # The listing may lag behind our last request.
                    with aws_errors.tolerating("IncorrectInstanceState"):
                        self._cloud.ec2_once.start_instances(InstanceIds=[found["InstanceId"]])
                if found and phase == "running" and (known := boot.introduction(self._cloud)):
                    self._note(type=found["InstanceType"], port=known[0], host_key=known[1])
                    break
            late = f"SSH does not get through to {self.label}. Check `machine.ssh_cidr`."
            for _ in attempts(_BOOT_SECONDS / 3, late):
                # Early in a boot, sshd answers but refuses every login.
                with contextlib.suppress(CloudtrainError):
                    self.connect().close()
                    break

    @aws_errors.explained()
    def release(self, host: Host | None) -> None:
        with self.console.working(f"Removing {self.label}, its disk and its bucket"):
            self._deployment().destroy()

    def _rent(self, config: "Config", yes: bool, data_size: int) -> None:
        from cloudtrain.infra import offers

        offers.wanted_types(config)
        first = Cloud(offers.regions(config)[0])
        with self.console.working("Asking AWS what it offers", announce=False):
            account = first.sts.get_caller_identity()["Account"]
            found = offers.find_offers(config, data_size)
            self._client_range(first)
        if self.machine.cloud:
            # An `up` was cut short; what it made is taken over.
            found.sort(key=lambda offer: offer.region != self._cloud.region)
        self.console.confirm(
            f"Rent {_describe(found)}? It bills by the hour, at AWS's on-demand price, until "
            f"`cloudtrain down` or {duration_text(config.limits.idle)} of idleness.",
            yes=yes,
        )

        failures = []
        for offer in found:
            try:
                return self._launch(offer, account, config.limits.idle)
            except CloudtrainError as error:
                # Nothing runs and nothing is stored yet, so nothing is worth keeping.
                try:
                    self.release(None)
                except CloudtrainError as failure:
                    raise CloudtrainError(f"{error}\nThe clean-up failed too. {failure}") from error
                self.machine.cloud.clear()
                self.state.forget_machine()
                if not isinstance(error, instance.NoRoomError):
                    raise
                failures.append(str(error))
        raise CloudtrainError(
            "AWS had no machine to give, and nothing is rented. Try later, or add `regions` or "
            "choose another `gpu`.\n" + "\n".join(failures)
        )

    def _launch(self, offer: "Offer", account: str, idle: int) -> None:
        from cloudtrain.infra import program

        if self.machine.cloud.get("region", offer.region) != offer.region:
            self.release(None)
            self.machine.cloud.clear()
        if not self.machine.cloud:
            self.__dict__.pop("_cloud", None)
            # Recorded before anything exists, so that `down` finds it after any crash.
            self.state.record.machine = self.machine
            name = f"cloudtrain-{self.machine.name}-{os.urandom(2).hex()}"
            self._note(account=account, region=offer.region, name=name, idle=str(idle))
        key = access.public_key(self.state.machine_folder / "key")
        with self.console.working(f"Renting a machine in {offer.region}"):
            made = self._deployment().create(
                partial(program.machine, self._cloud, offer, key, idle)
            )
        self._note(instance=made["instance"], launched=str(int(time.time())))

    def _deployment(self) -> "Deployment":
        from cloudtrain.infra.deployment import Deployment

        folder, mirror = self.state.machine_folder / "pulumi", self.machine.mirrors.get("conda")
        return Deployment(folder, self._cloud, self.console, mirror)

    @cached_property
    def _cloud(self) -> Cloud:
        notes = self.machine.cloud
        cloud = Cloud(notes["region"], notes["name"])
        # In another account everything would look deleted while it bills on.
        if (account := cloud.sts.get_caller_identity()["Account"]) != notes["account"]:
            raise CloudtrainError(
                f"You rented {self.label} with AWS account {notes['account']}, but these "
                f"credentials are those of {account}. Switch back, for example with AWS_PROFILE."
            )
        return cloud

    def _look(self) -> "tuple[str, InstanceTypeDef | None]":
        """One of _STATES, and the instance if AWS lists it."""
        for found in instance.find(self._cloud):
            phase = found["State"]["Name"].replace("stopping", "stopped")
            return "gone" if instance.is_gone(found) else phase, found
        if "instance" not in self.machine.cloud:
            return "unmade", None
        new = time.time() - int(self.machine.cloud["launched"]) < _LISTING_SECONDS
        return "pending" if new else "gone", None

    def _client_range(self, cloud: Cloud) -> str:
        return self.machine.settings.get("ssh_cidr") or access.own_address(in_china=cloud.in_china)

    def _note(self, **notes: str) -> None:
        self.machine.cloud.update(notes)
        self.state.save()


def _describe(offers: "list[Offer]") -> str:
    first, *others = dict.fromkeys(kind for offer in offers for kind in offer.types)
    fallback = f" (if none is free: {', '.join(others)})" if others else ""
    regions = " or ".join(offer.region for offer in offers)
    return f"a {first}{fallback} with {offers[0].disk} GB of disk in {regions}"
