"""The first node: it starts the others together, stops them together, and names the first cause."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.nodes import awaited, spare, wire
from cloudtrain.agent.nodes.follower import Follower, Order
from cloudtrain.agent.nodes.gathering import Gatherer, starting_outputs
from cloudtrain.agent.nodes.share import INDEX, Share
from cloudtrain.agent.nodes.team import Ending, Team
from cloudtrain.agent.nodes.voice import Voice
from cloudtrain.agent.scribe import Scribe
from cloudtrain.errors import CloudtrainError, explain
from cloudtrain.records.runs import STOP_SECONDS, Run

_ASSEMBLE_SECONDS = 120
_GATHER_EVERY = 1
# The ranks begin a save within this of each other.
_LOCKSTEP = 2
_FINAL_ROUNDS = 3


@dataclass
class _Node:
    rank: int
    lines: list[socket.socket] = field(default_factory=list)  # for its news, and for its files
    gatherer: Gatherer | None = None
    done: threading.Event = field(default_factory=threading.Event)
    lost: bool = False


class Leader:
    def __init__(self, folder: RunFolder, run: Run, team: Team, scribe: Scribe) -> None:
        self._folder = folder
        self._place = folder.place
        self._run = run
        self._team = team
        self._scribe = scribe
        self._others = [_Node(rank) for rank in range(1, len(team.members))]
        self._voices = [Voice(rank) for rank in range(len(team.members))]
        scribe.mark = self._voices[0].marked
        self._tree = self._place.tree(INDEX)
        self._order = Order()
        self._endings: dict[int, Ending] = {}  # in the order that they were heard
        self._stopped_first = False
        self._lock = threading.Lock()
        self._over = threading.Event()
        self._gathering = threading.Thread(target=self._keep_gathering, daemon=True)
        self._awaited = awaited.Awaited(0)
        self._complaint = ""

    def assemble(self) -> bool:
        try:
            self._admit_all()
            if self._is_on():
                self._give_all()
        except OSError as error:
            self._heard(0, Ending("failed", 1, cause=explain(error, self._team.name(0))))
        if not self._is_on():
            return False
        self._awaited.since = time.time()
        self._awaited.save(self._place.home)
        self._order = Order(True, self._run.resumed_from)
        self._gathering.start()
        return True

    def ended(self, ending: Ending) -> None:
        self._heard(0, ending)

    def finish(self, ending: Ending) -> Ending:
        for node in self._others:
            if node.gatherer:
                node.done.wait()  # it ends, is stopped or falls silent
        self._over.set()
        gathered = False
        if self._order.go:
            self._gathering.join()
            gathered = any(self._gather(final=True) for _ in range(_FINAL_ROUNDS))
        if gathered:
            awaited.clear(self._place.home)
        for node in self._others:
            self._hang_up(node)
        result = replace(self._verdict(ending), gathered=gathered)
        if result.cause:
            self._scribe.note(result.cause)
        return result

    # Before the job

    def _admit_all(self) -> None:
        team, deadline = self._team, time.monotonic() + _ASSEMBLE_SECONDS
        tls = wire.context(team)
        with socket.create_server((team.members[0].address.ip, team.port)) as server:
            server.settimeout(0.1)
            while (late := [n for n in self._others if not n.gatherer]) and self._is_on():
                if time.monotonic() > deadline:
                    self._fail(late[0], "did not join. Run `cloudtrain train` again")
                with contextlib.suppress(OSError, EOFError):
                    self._admit(*wire.admit(server.accept()[0], tls))

    def _admit(self, rank: int, line: socket.socket) -> None:
        node = self._others[rank - 1]
        node.lines.append(line)
        if len(node.lines) == 2:
            node.lines[0].settimeout(wire.SILENCE)
            line.settimeout(None)  # it is cut when the other falls silent
            share = wire.remote(Share, line)
            node.gatherer = Gatherer(self._place, self._tree, rank, share)
            threading.Thread(target=self._listen, args=[node], daemon=True).start()

    def _give_all(self) -> None:
        def give(node: _Node) -> None:
            if problem := self._trying(node, lambda gatherer: gatherer.give(files)):
                self._fail(node, f"did not get the outputs: {problem.rstrip('.')}")

        if files := starting_outputs(self._place):
            self._scribe.note("Copying the outputs to the other nodes.")
        with ThreadPoolExecutor(len(self._others)) as pool:
            list(pool.map(give, self._others))

    # During it

    def _listen(self, node: _Node) -> None:
        follower, voice = wire.remote(Follower, node.lines[0]), self._voices[node.rank]
        offset = 0
        try:
            while True:
                news = follower.news(offset, replace(self._order, stop_grace=self._stop_grace()))
                offset = news.log.offset
                self._scribe.write(voice.marked(news.log.data, news.done))
                if news.ending:
                    self._heard(node.rank, news.ending)
                if news.done:
                    node.done.set()
        except (OSError, ValueError, CloudtrainError):
            node.lost = True
            if not node.done.is_set():
                self._scribe.write(voice.marked(b"", True))
                self._heard(node.rank, Ending("interrupted", None))
        finally:
            self._hang_up(node)
            node.done.set()

    def _heard(self, rank: int, ending: Ending) -> None:
        with self._lock:
            if rank in self._endings:
                return
            first = self._is_on()
            self._stopped_first |= self._folder.stop_grace is not None and not self._failures()
            self._endings[rank] = ending
            if first and rank and ending.state != "succeeded":
                self._folder.stop_soon(STOP_SECONDS, ending.limit)

    def _fail(self, node: _Node, what: str) -> None:
        cause = f"{self._team.name(node.rank)} {what}."
        self._heard(node.rank, Ending("failed", 1, cause=cause[0].upper() + cause[1:]))

    def _failures(self) -> dict[int, Ending]:
        return {rank: each for rank, each in [*self._endings.items()] if each.state != "succeeded"}

    def _stop_grace(self) -> float | None:
        asked = self._folder.stop_grace
        return STOP_SECONDS if asked is None and self._failures() else asked

    def _is_on(self) -> bool:
        return self._stop_grace() is None

    def _keep_gathering(self) -> None:
        pause: float = _GATHER_EVERY
        while not self._over.wait(pause):
            began = time.thread_time()
            self._gather(final=False)
            pause = min(max(_GATHER_EVERY, 20 * (time.thread_time() - began)), 30)

    def _gather(self, *, final: bool) -> bool:
        """Whether all that the other nodes have written is here."""
        began, left = time.time(), []
        for node in self._others:
            problem = self._trying(
                node, lambda gatherer: left.append(not gatherer.take(final=final))
            )
            if problem and not node.lost and problem != self._complaint:
                self._complaint = problem
                self._scribe.note(f"Can't copy the files of node {node.rank} yet: {problem}")
        if len(left) < len(self._others):
            return False
        gatherers = [node.gatherer for node in self._others if node.gatherer]
        self._awaited.since = max(self._awaited.since, began - _LOCKSTEP)
        self._awaited.pending = [path for each in gatherers for path in each.pending]
        self._awaited.save(self._place.home)
        if placed := {path for each in gatherers for path in each.placed}:
            with contextlib.suppress(OSError):
                self._mind_parts(placed)
        return not any(left)

    def _mind_parts(self, placed: set[str]) -> None:
        top, found = self._place.outputs + "/", self._place.survey(writing=True)
        if self._awaited.in_parts:
            spare.keep(self._place, found)
        elif any(top + file in placed for each in found for file in each.files):
            self._awaited.in_parts = True
            self._awaited.save(self._place.home)

    def _trying(self, node: _Node, work: Callable[[Gatherer], None]) -> str | None:
        """What went wrong, if anything did."""
        assert node.gatherer
        try:
            work(node.gatherer)
        except CloudtrainError as error:
            return str(error)
        except OSError as error:
            return explain(error, self._team.name(0)) if error.errno else "the connection is lost"
        return None

    # After it

    def _hang_up(self, node: _Node) -> None:
        for line in node.lines:
            wire.cut(line)

    def _verdict(self, own: Ending) -> Ending:
        failures = self._failures()
        if self._stopped_first or not failures:
            return replace(own, state="stopped" if self._stopped_first else own.state)
        if limit := next((each.limit for each in failures.values() if each.limit), None):
            return Ending("stopped", own.exit_code, limit)
        # A lost node is noticed late, and the others' errors follow from it.
        rank = min(failures, key=lambda rank: failures[rank].state != "interrupted")
        first, name = failures[rank], "N" + self._team.name(rank)[1:]
        if first.cause or (rank == 0 and first.state == "interrupted"):
            return first
        if first.state == "failed":
            # torchrun on the node that failed may end after a peer that it has cut off.
            own_errors = (other for other in failures if self._voices[other].has_own_error)
            if self._voices[rank].was_cut_off and (culprit := next(own_errors, None)) is not None:
                said = self._voices[culprit].complaint
                return replace(first, cause=f"N{self._team.name(culprit)[1:]} failed first: {said}")
            said = self._voices[rank].complaint
            cause = f"{name} failed first, with exit code {first.exit_code}"
            return replace(first, cause=f"{cause}: {said}" if said else f"{cause}.")
        what = "was lost" if first.state == "interrupted" else "was stopped"
        return Ending("failed", 1, cause=f"{name} {what}, so all were stopped.")
