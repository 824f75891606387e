"""Looking at, starting and stopping the two kinds of machine."""

from functools import partial
from typing import TYPE_CHECKING, Literal

from botocore.exceptions import ClientError

from cloudtrain.basics.aws_errors import code_of, tolerating
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.failover import CAUSES, Attempt, NoRoomError
from cloudtrain.infra.resources import group, instance
from cloudtrain.infra.resources.patience import patiently

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

# `missing` is not listed at all, which may be for now only.
Phase = Literal["missing", "pending", "running", "stopping", "stopped", "gone"]
_PHASES: dict[str, Phase] = {p: p for p in ("pending", "running", "stopping", "stopped")}


class OnDemand:
    """An instance for each node, which keeps its disk while it is stopped."""

    def __init__(self, cloud: Cloud, rank: int = 0) -> None:
        self.cloud = cloud
        self._rank = rank

    def look(self) -> "tuple[Phase, InstanceTypeDef | None]":
        """At this node."""
        for found in instance.find(self.cloud):
            if found["AmiLaunchIndex"] == self._rank:
                return _PHASES.get(found["State"]["Name"], "gone"), found
        return "missing", None

    def running(self) -> list[str]:
        """The instances of all nodes that are on."""
        return [each["InstanceId"] for each in self._in("pending", "running")]

    def start(self) -> None:
        """All nodes, or none."""
        if not (stopped := self._in("stopped")):
            return
        names = [each["InstanceId"] for each in stopped]
        try:
            # The listing may lag behind our last request.
            with tolerating("IncorrectInstanceState"):
                self.cloud.ec2_once.start_instances(InstanceIds=names)
        except ClientError as error:
            if code_of(error) not in CAUSES:
                raise
            self._stop([name for name in self.running() if name in names])
            zone, cause = stopped[0]["Placement"]["AvailabilityZone"], CAUSES[code_of(error)]
            raise NoRoomError([Attempt(stopped[0]["InstanceType"], zone, cause)]) from error

    def stop(self) -> None:
        self._stop(self.running())

    def _stop(self, names: list[str]) -> None:
        if names:
            # One that is still starting can't be stopped yet.
            stop = partial(self.cloud.ec2.stop_instances, InstanceIds=names)
            patiently(stop, "IncorrectInstanceState")

    def _in(self, *states: str) -> "list[InstanceTypeDef]":
        return [each for each in instance.find(self.cloud) if each["State"]["Name"] in states]


class Spot(OnDemand):
    """A group that holds one instance or none. A disk goes with its instance."""

    def look(self) -> "tuple[Phase, InstanceTypeDef | None]":
        ours, (phase, found) = group.find(self.cloud), super().look()
        if not ours or ours.get("Status"):
            return "gone", found
        if ours["DesiredCapacity"]:
            return (phase, found) if phase in ("pending", "running") else ("pending", None)
        return "stopping" if found and found["State"]["Name"] != "terminated" else "stopped", None

    def start(self) -> None:
        group.grow(self.cloud)

    def stop(self) -> None:
        if self.look()[0] in ("pending", "running"):
            group.resize(self.cloud, 0)
