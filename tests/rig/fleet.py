"""Keeps the machines and moto's records of them in step. Callers hold the rig's lock."""

from moto.ec2.models.instances import StateReason

from tests.rig import network
from tests.rig.instance import Instance
from tests.rig.refusals import launch_profile

SHUTDOWN = "Client.InstanceInitiatedShutdown"


class Fleet:
    def __init__(self, folder, account):
        self.instances = {}
        self.client_address = "127.0.0.1"
        self._folder = folder
        self._account = account
        self._states = {}  # What each machine was last brought to.
        self._open = {}  # Whether each was last told to accept connections.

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

    def reboot(self, names):
        for name in names:
            self.instances[name].order("reboot")

    def follow_records(self):
        for name, instance in self.instances.items():
            if instance.state != self._states.get(name):
                self._states[name] = instance.state
                self._open[name] = False
                self._bring_to_state(instance)
            if instance.state == "running":
                self._connect(instance)

    def _bring_to_state(self, instance):
        if instance.state == "running":
            instance.boot()
            return
        instance.stop(gently=True)
        if instance.state == "terminated":
            instance.destroy()
            # Else moto fails on a second termination, which EC2 allows.
            instance.record.nics[0].delete_on_termination = False

    def _connect(self, instance):
        record = instance.record
        if record.public_ip:
            # moto draws a new address even when told to start what is running.
            record.nics[0].public_ip = instance.address
        wanted = network.reachable(record.ec2_backend, record, self.client_address)
        if wanted != self._open[instance.id]:
            self._open[instance.id] = wanted
            instance.listen(wanted)

    def notice_shutdowns(self):
        ended = [
            i.record for i in self.instances.values() if i.state == "running" and not i.running
        ]
        for record in ended:
            if record.instance_initiated_shutdown_behavior == "terminate":
                record.terminate()
            else:
                record.stop()
            record.state_reason = StateReason(f"{SHUTDOWN}: Instance initiated shutdown", SHUTDOWN)
        if ended:
            self.follow_records()

    def close(self):
        """Cut the power, and leave the folders for a look after a failed test."""
        for instance in self.instances.values():
            instance.close()
