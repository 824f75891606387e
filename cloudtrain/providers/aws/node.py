"""One node on EC2: the state that it is in, waking it, and the way to it."""

import contextlib
import time
from typing import TYPE_CHECKING

from cloudtrain.basics.waiting import attempts
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.hosts.ssh_config import Route
from cloudtrain.infra import boot
from cloudtrain.infra.compute import OnDemand, Spot
from cloudtrain.infra.failover import NoRoomError, describe
from cloudtrain.infra.resources import firewall, group
from cloudtrain.records.results import MachineState, MachineStatus

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

    from cloudtrain.providers.aws.provider import AwsProvider

BOOT_SECONDS = 900
# For this long a new instance may be missing from listings.
_LISTING_SECONDS = 120
STATES: dict[str, tuple[MachineState, str | None]] = {
    "unmade": ("starting", "`up` did not finish. Run it again, or `cloudtrain down` to clean up."),
    "pending": ("starting", "It is booting. Run `cloudtrain up` to wait for it."),
    "running": ("ready", None),
    "stopping": ("stopped", "`cloudtrain up` starts it."),
    "stopped": ("stopped", "`cloudtrain up` starts it."),
    "gone": ("none", "It was deleted. `cloudtrain down` fetches its backup and removes the rest."),
}


class Node:
    def __init__(self, provider: "AwsProvider") -> None:
        self._aws = provider

    @property
    def compute(self) -> OnDemand:
        return (Spot if self._aws.spot else OnDemand)(self._aws.cloud, self._aws.machine.rank)

    def look(self) -> "tuple[str, InstanceTypeDef | None]":
        """One of STATES, and the instance if AWS lists it."""
        notes, (phase, found) = self._aws.machine.cloud, self.compute.look()
        if "launched" not in notes and not found and phase != "pending":
            return "unmade", None
        if phase == "missing":
            new = time.time() - int(notes["launched"]) < _LISTING_SECONDS
            return "pending" if new else "gone", None
        if found:
            notes["type"] = found["InstanceType"]
        if found and phase == "running" and notes.get("instance") != found["InstanceId"]:
            if not (known := boot.introduction(self._aws.books, found["InstanceId"])):
                return "pending" if "launched" in notes else "unmade", found
            notes.update(instance=found["InstanceId"], port=known[0], host_key=known[1])
        return phase, found

    def condition(self) -> MachineStatus:
        phase, found = self.look()
        machine_state, detail = STATES[phase]
        if self._aws.spot and phase == "pending":
            refusal = None if found else group.last_refusal(self._aws.cloud)
            waits = (
                f"AWS has no machine yet ({refusal})" if refusal else "A new machine is on its way"
            )
            detail = f"{waits}; it takes over by itself."
        elif machine_state == "stopped":
            detail = f"{detail} {self._aws.storage}"
        if self._aws.nodes > 1 and 0 < (on := len(self.compute.running())) < self._aws.nodes:
            rest = detail or "`cloudtrain up` starts the rest."
            detail = f"Of its {self._aws.nodes} nodes, {on} {'is' if on == 1 else 'are'} on. {rest}"
        return MachineStatus(machine_state, "aws", self._aws.summary, detail)

    def route(self) -> Route:
        notes, (phase, found) = self._aws.machine.cloud, self.look()
        if not self._aws.lets_us_in:
            raise UnreachableError(f"This computer has no key for {self._aws.label}.")
        if not (found and phase == "running"):
            machine_state, detail = STATES[phase]
            raise UnreachableError(f"Can't log in to {self._aws.label} ({machine_state}). {detail}")
        # If our address can't be looked up, it may well be the one that was admitted.
        with contextlib.suppress(UnreachableError):
            firewall.admit(self._aws.cloud, self._aws.client_range(self._aws.cloud))
        return Route(
            found.get("PublicIpAddress", ""),
            int(notes["port"]),
            boot.USER,
            identity_files=[self._aws.key_file],
            identities_only=True,
            host_key=notes["host_key"],
            uses_given_password=False,
        )

    def start(self) -> None:
        try:
            self.compute.start()
        except NoRoomError as error:
            kept = "The bucket is" if self._aws.spot else "Its disk is"
            raise CloudtrainError(
                f"AWS has no room to start {self._aws.summary}:\n{describe(error.attempts)}\n"
                f"{kept} kept, and `cloudtrain fetch` brings its backup home. Try again later."
            ) from error

    def wake(self) -> None:
        late = f"No word from {self._aws.label}. Run `cloudtrain up` again, or `cloudtrain down`."
        with self._aws.console.working(f"Waiting for {self._aws.label} to start"):
            started = False
            for _ in attempts(BOOT_SECONDS, late):
                phase, found = self.look()
                if phase == "gone" or (phase == "stopped" and started):
                    reason = found.get("StateReason", {}).get("Message") if found else None
                    raise CloudtrainError(
                        f"It ended while it was starting ({reason or 'a limit, or AWS'}). "
                        "`cloudtrain status` says what is left of it."
                    )
                if phase == "stopped":
                    self.start()
                started |= phase in ("pending", "running")
                if phase == "running":
                    break
            self._aws.state.save()
            late = f"SSH does not get through to {self._aws.label}. Check `machine.ssh_cidr`."
            for _ in attempts(BOOT_SECONDS / 3, late):
                # Early in a boot, sshd answers but refuses every login.
                with contextlib.suppress(CloudtrainError):
                    self._aws.connect().close()
                    break
