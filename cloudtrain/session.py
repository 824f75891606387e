"""One conversation with the agent."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from cloudtrain.agent import rpc
from cloudtrain.agent.service import Service
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host, lost

# The link has a shorter deadline of its own. This one allows for hashing a full disk.
_ANSWER_SECONDS = 6 * 3600


class NoAgentError(CloudtrainError):
    """This version of the agent is not on the machine, or does not start."""


class Session:
    """Several threads may call at once; a request need not wait for the answer before it."""

    def __init__(self, host: Host, command: Sequence[str]) -> None:
        self._host = host
        self._process = host.start(command)
        if (said := self._process.skip_to(rpc.GREETING)) is not None:
            self._process.close()
            raise NoAgentError(f"The agent does not start on {host.name}:\n{said}")
        self._sending = threading.Lock()
        self._last_answered = threading.Event()
        self._last_answered.set()

    @property
    def service(self) -> Service:
        return cast(Service, self)

    def __getattr__(self, name: str) -> Callable[..., object]:
        return partial(self._call, name)

    def close(self) -> None:
        self._process.close()

    def _call(self, name: str, *arguments: object) -> object:
        request, answered = rpc.frame((name, arguments)), threading.Event()
        try:
            with self._sending:
                turn, self._last_answered = self._last_answered, answered
                self._process.send(request)
            del request
            turn.wait(_ANSWER_SECONDS)
            reply = rpc.read_frame(lambda size: self._process.read(size, _ANSWER_SECONDS))
            return rpc.result(reply, rpc.signature(getattr(Service, name))[1])
        except (OSError, EOFError, ValueError) as error:
            raise lost(self._host.name) from error
        finally:
            answered.set()
