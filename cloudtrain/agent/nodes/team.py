"""Who trains together, and what the job is told about it."""

import json
from dataclasses import dataclass
from typing import Protocol

from cloudtrain.agent.nodes.meeting import Address
from cloudtrain.records.runs import RunState


@dataclass
class Member:
    label: str
    address: Address
    port: int  # for tf.distribute


@dataclass
class Team:
    rank: int
    members: list[Member]
    master_port: int  # for torchrun
    port: int  # where the others call the first node
    credentials: str  # a key and its certificate, made for this run

    def name(self, rank: int) -> str:
        return f"node {rank} ({self.members[rank].label})"

    def variables(self) -> dict[str, str]:
        workers = [f"{each.address.ip}:{each.port}" for each in self.members]
        task, interface = {"type": "worker", "index": self.rank}, self._own.interface
        shared = {
            "MASTER_ADDR": self.members[0].address.ip,
            "MASTER_PORT": str(self.master_port),
            "NODE_RANK": str(self.rank),
        }
        return {
            **shared,
            # torchrun takes each of its options from such a variable.
            **{f"PET_{name}": value for name, value in shared.items()},
            "PET_NNODES": str(len(self.members)),
            "TF_CONFIG": json.dumps({"cluster": {"worker": workers}, "task": task}),
            "CLOUDTRAIN_NODES": str(len(self.members)),
            "CLOUDTRAIN_NODE_RANK": str(self.rank),
            # Left to themselves, they go by the host's name, which Ubuntu maps to 127.0.1.1.
            "GLOO_SOCKET_IFNAME": interface,
            "NCCL_SOCKET_IFNAME": f"={interface}",
        }

    @property
    def _own(self) -> Address:
        return self.members[self.rank].address


@dataclass
class Ending:
    """How the job ended: on one node, or on all."""

    state: RunState
    exit_code: int | None
    limit: str | None = None
    cause: str | None = None
    gathered: bool = False


class Crew(Protocol):
    """The supervisor's dealings with the other nodes."""

    def assemble(self) -> bool:
        """Wait for them. Returns whether the job is to start."""

    def ended(self, ending: Ending) -> None:
        """The job's command has ended here."""

    def finish(self, ending: Ending) -> Ending:
        """Its last process is gone too. Returns what to record."""


class Alone:
    def assemble(self) -> bool:
        return True

    def ended(self, ending: Ending) -> None:
        pass

    def finish(self, ending: Ending) -> Ending:
        return ending
