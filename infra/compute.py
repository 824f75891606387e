"""Looking at, starting and stopping the two kinds of machine."""

from typing import TYPE_CHECKING, Literal

from botocore.exceptions import ClientError

from cloudtrain.aws_errors import code_of, tolerating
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
    """One instance, which keeps its disk while it is stopped."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud

    def look(self) -> "tuple[Phase, InstanceTypeDef | None]":
        for found in instance.find(self.cloud):
            return _PHASES.get(found["State"]["Name"], "gone"), found
        return "missing", None

    def start(self) -> None:
        for found in instance.find(self.cloud)[:1]:
            try:
                # The listing may lag behind our last request.
                with tolerating("IncorrectInstanceState"):
                    self.cloud.ec2_once.start_instances(InstanceIds=[found["InstanceId"]])
            except ClientError as error:
                if code_of(error) not in CAUSES:
                    raise
                zone, cause = found["Placement"]["AvailabilityZone"], CAUSES[code_of(error)]
                raise NoRoomError([Attempt(found["InstanceType"], zone, cause)]) from error

    def stop(self) -> None:
        def try_to() -> None:
            phase, found = self.look()
            if found and phase in ("pending", "running"):
                self.cloud.ec2.stop_instances(InstanceIds=[found["InstanceId"]])

        # One that is still starting can't be stopped yet.
        patiently(try_to, "IncorrectInstanceState")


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
