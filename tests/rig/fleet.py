"""Keeps the machines and moto's records of them in step. Callers hold the rig's lock.

Nothing here waits for a machine to shut down, since it may need the lock for its last calls.
"""

import contextlib
import time
from datetime import UTC, datetime, timedelta

from moto.core.utils import utcnow
from moto.ec2.models.instances import InstanceState, StateReason

from tests.rig import network
from tests.rig.instance import Instance
from tests.rig.prices import Meter, Prices
from tests.rig.refusals import launch_profile

SHUTDOWN = "Client.InstanceInitiatedShutdown", "Instance initiated shutdown"
INTERRUPTION = "Server.SpotInstanceTermination", "Spot instance termination"
POWER_OFF_SECONDS = 10


def give_reason(record, code, text):
    record.state_reason = StateReason(f"{code}: {text}", code)


class Fleet:
    def __init__(self, folder, account):
        self.instances = {}
        self.client_address = "127.0.0.1"
        self.listing_delay = 0
        self.prices = Prices()
        self.meter = Meter(self.prices, self.instances)
        self.powering_off = {}  # When each loses power, if it is still on by then.
        self._folder = folder
        self._account = account
        self._states = {}  # What each machine was last brought to.
        self._open = {}  # Whether each was last told to accept connections.
        self._listed_at = {}

    def launch(self, call, endpoint):
        """Make machines for the records that `call` has just added."""
        for record in self._account.ec2(call.region).all_instances():
            if record.id not in self.instances:
                # moto lists an interface's groups on the interface alone.
                record.security_groups = list(record.nics[0].group_set)
                self.instances[record.id] = Instance(
                    self._folder / record.id,
                    record,
                    launch_profile(call, self._account.iam),
                    call.params.get("UserData", ""),
                    endpoint,
                )
                self._listed_at[record.id] = time.monotonic() + self.listing_delay

    def unlisted(self):
        """The instances that EC2 does not admit to yet."""
        return {name for name, moment in self._listed_at.items() if time.monotonic() < moment}

    @contextlib.contextmanager
    def hiding_unlisted(self, ec2):
        everything, hidden = ec2.reservations, self.unlisted()
        ec2.reservations = {k: r for k, r in everything.items() if r.instances[0].id not in hidden}
        try:
            yield
        finally:
            ec2.reservations = everything

    def reboot(self, names):
        for name in names:
            self.instances[name].order("reboot")

    def terminate(self, instance):
        if instance.state not in ("shutting-down", "terminated"):
            instance.record._state = InstanceState("shutting-down", 32)
            self.follow_records()

    def interrupt(self, notice):
        found = [i for i in self.instances.values() if i.spot and i.state == "running"]
        assert len(found) == 1, f"{len(found)} spot instances are running"
        found[0].interruption = datetime.now(UTC) + timedelta(seconds=notice or 0)
        self.follow_machines()
        return found[0]

    def follow_machines(self):
        """Put on record what has happened with no call: shutdowns and interruptions."""
        changed = bool(self.powering_off)
        for name, instance in self.instances.items():
            record = instance.record
            if instance.state == "terminated" and not instance.running:
                continue
            if instance.interruption and instance.interruption <= datetime.now(UTC):
                instance.stop()
                if instance.state != "terminated":
                    record.terminate()
                    give_reason(record, *INTERRUPTION)
                changed = True
            elif instance.state == self._states.get(name) == "running" and not instance.running:
                if instance.spot or record.instance_initiated_shutdown_behavior == "terminate":
                    record.terminate()
                else:
                    record.stop()
                give_reason(record, *SHUTDOWN)
                changed = True
        if changed:
            self.follow_records()

    def follow_records(self):
        self.meter.read()
        for name, instance in self.instances.items():
            busy = self._still_powering_off(instance)
            if instance.state == "shutting-down" and not busy:
                instance.record.terminate()
            if instance.state == "terminated":
                # Else moto fails on a second termination, which EC2 allows.
                instance.record.nics[0].delete_on_termination = False
            if busy:
                continue
            if instance.state != self._states.get(name):
                self._states[name] = instance.state
                self._open[name] = False
                self._bring_to_state(instance)
            if instance.state == "running":
                self._connect(instance)

    def _still_powering_off(self, instance):
        name = instance.id
        if instance.running and instance.state != "running" and name not in self.powering_off:
            instance.order("poweroff")
            self.powering_off[name] = time.monotonic() + POWER_OFF_SECONDS
            self._states[name] = "stopping"
        if instance.running and time.monotonic() < self.powering_off.get(name, 0):
            return True
        if self.powering_off.pop(name, None):
            instance.stop()
        return False

    def _bring_to_state(self, instance):
        if instance.state == "running":
            instance.record.launch_time = utcnow()
            instance.boot()
        elif instance.state == "terminated":
            instance.destroy()
        else:
            instance.stop()

    def _connect(self, instance):
        record = instance.record
        if record.public_ip:
            # moto draws a new address even when told to start what is running.
            record.nics[0].public_ip = instance.address
        wanted = network.reachable(record.ec2_backend, record, self.client_address)
        if wanted != self._open[instance.id]:
            self._open[instance.id] = wanted
            instance.listen(wanted)

    def close(self):
        """Cut the power, and leave the folders for a look after a failed test."""
        self.powering_off.clear()
        for instance in self.instances.values():
            instance.close()
