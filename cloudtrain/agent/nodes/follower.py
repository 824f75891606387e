"""Every node but the first: it runs its part of the job for as long as the first is heard."""

import contextlib
import socket
import threading
from dataclasses import dataclass

from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.nodes import wire
from cloudtrain.agent.nodes.share import Share
from cloudtrain.agent.nodes.team import Ending, Team
from cloudtrain.basics.waiting import attempts
from cloudtrain.errors import UnreachableError
from cloudtrain.records.logs import PART_SIZE, Part
from cloudtrain.records.runs import STOP_SECONDS, Run

_NEWS_EVERY = 0.2


@dataclass
class Order:
    go: bool = False
    resumed_from: str | None = None
    stop_grace: float | None = None


@dataclass
class News:
    log: Part
    ending: Ending | None
    done: bool  # its last process is gone, and the log is whole


class Follower:
    def __init__(self, folder: RunFolder, run: Run, team: Team) -> None:
        self._folder = folder
        self._run = run
        self._team = team
        self._decided = threading.Event()
        self._changed = threading.Event()
        self._dismissed = threading.Event()
        self._ending: Ending | None = None
        self._order = Order()
        self._done = False

    def assemble(self) -> bool:
        threading.Thread(target=self._serve, daemon=True).start()
        while not (self._decided.wait(0.1) or self._folder.stop_grace is not None):
            pass
        return self._order.go

    def ended(self, ending: Ending) -> None:
        self._ending = ending
        self._changed.set()

    def finish(self, ending: Ending) -> Ending:
        self._done = True
        self._changed.set()
        # It is heard from every second, or else given up.
        self._dismissed.wait()
        return ending

    def news(self, offset: int, order: Order) -> News:
        """The first node's call, which is also its sign of life."""
        self._obey(order)
        if self._folder.log.size() - offset < PART_SIZE and self._changed.wait(_NEWS_EVERY):
            self._changed.clear()
        done, part = self._done, self._folder.log.read(offset)
        return News(part, self._ending, done and not part.more)

    def _obey(self, order: Order) -> None:
        if order.stop_grace is not None and self._order.stop_grace is None and not self._ending:
            self._folder.stop_soon(order.stop_grace)
        if order.go:
            self._run.resumed_from = order.resumed_from
        self._order = order
        if order.go or order.stop_grace is not None:
            self._decided.set()

    def _serve(self) -> None:
        try:
            with contextlib.suppress(UnreachableError), self._dial() as news, self._dial() as files:
                news.settimeout(wire.SILENCE)
                files.settimeout(None)
                share = Share(self._folder.place)
                threading.Thread(target=wire.serve, args=[share, files], daemon=True).start()
                wire.serve(self, news)
                wire.cut(files)
        finally:
            self._obey(Order(stop_grace=STOP_SECONDS))
            self._dismissed.set()

    def _dial(self) -> socket.socket:
        tls = wire.context(self._team)
        for _ in attempts(wire.SILENCE, "The first node does not answer."):
            with contextlib.suppress(OSError):
                return wire.dial(self._team, tls)
        raise AssertionError
