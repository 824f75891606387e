"""One conversation with the agent."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from cloudtrain.agent import rpc
from cloudtrain.agent.service import Service
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host, lost


class NoAgentError(CloudtrainError):
    """This version of the agent is not on the machine, or does not start."""


class Session:
    def __init__(self, host: Host, command: Sequence[str]) -> None:
        self._process = process = host.start(command)
        if (said := process.skip_to(rpc.GREETING)) is not None:
            process.close()
            raise NoAgentError(f"The agent does not start on {host.name}:\n{said}")
        read = partial(process.read, timeout=rpc.ANSWER_SECONDS)
        self.service = cast(
            Service, rpc.Caller(Service, process.send, read, partial(lost, host.name))
        )

    def close(self) -> None:
        self._process.close()
