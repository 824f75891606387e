"""The machine's files over several connections: one TCP stream can't fill a long link."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence

from cloudtrain.agent.service import Service
from cloudtrain.client.session import Session
from cloudtrain.errors import CloudtrainError
from cloudtrain.hosts.base import Host
from cloudtrain.transfer.engine import WORKERS
from cloudtrain.transfer.manifest import Manifest, Piece, total_size

_CONNECTIONS = 5
# So that one is always on its way while the agent works on the other.
_BATCHES_PER_LANE = WORKERS // _CONNECTIONS
# One connection has moved less than this by the time that another is open.
_WORTH_MORE = 32 << 20


class Lanes:
    """A transfer's source and sink. More connections open only when there is much to move."""

    def __init__(self, host: Host, command: Sequence[str], first: Service) -> None:
        self._host = host
        self._command = command
        self._first = first
        self._free: queue.SimpleQueue[Service] = queue.SimpleQueue()
        self._unopened = threading.Semaphore(_CONNECTIONS - 1)
        self._closed = threading.Event()
        self._offer(first)

    def prepare(self, files: Manifest) -> list[bool]:
        if total_size(files) > _WORTH_MORE:
            for _ in range(_CONNECTIONS):
                self._open_another()
        return self._first.prepare(files)

    def read(self, batch: list[Piece]) -> list[bytes]:
        with self._lane() as lane:
            return lane.read(batch)

    def write(self, batch: list[Piece], blocks: list[bytes]) -> list[str]:
        with self._lane() as lane:
            return lane.write(batch, blocks)

    def close(self) -> None:
        self._closed.set()

    @contextlib.contextmanager
    def _lane(self) -> Iterator[Service]:
        if self._free.empty():
            self._open_another()
        lane = self._free.get()
        try:
            yield lane
        finally:
            self._free.put(lane)

    def _open_another(self) -> None:
        if self._unopened.acquire(blocking=False):
            threading.Thread(target=self._hold_another, daemon=True).start()

    def _hold_another(self) -> None:
        # A host that limits connections is served by those that we have.
        with (
            contextlib.suppress(CloudtrainError),
            contextlib.closing(self._host.another()) as host,
            contextlib.closing(Session(host, self._command)) as session,
        ):
            self._offer(session.service)
            self._closed.wait()

    def _offer(self, lane: Service) -> None:
        for _ in range(_BATCHES_PER_LANE):
            self._free.put(lane)
