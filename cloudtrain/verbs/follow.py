"""Showing a run's log, across lost connections."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from cloudtrain.basics.waiting import attempts
from cloudtrain.client.link import Link
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.records import outputs
from cloudtrain.records.logs import LogFiles, Part
from cloudtrain.records.results import Log
from cloudtrain.records.runs import Run
from cloudtrain.state import State
from cloudtrain.verbs.status import RECONNECT_SECONDS, status
from cloudtrain.verbs.ticker import Ticker
from cloudtrain.wording import summaries

# A spot machine that has had its notice is gone by then.
_NOTICE_SECONDS = 180


@dataclass
class LogRequest:
    write: Callable[[bytes], None]
    follow: bool
    offset: int = 0
    tail: int | None = None
    ticks: bool = False  # with the job's progress between the lines


def attend(link: Link, run: Run, *, detach: bool) -> Run:
    """Stay with a job until it ends, or say how to come back to it."""
    if detach:
        if link.provider.spot:
            _await_first_backup(link, run)
        link.console.say(summaries.detached(link.provider.bill()))
        return run
    run = _show(link, run.id, LogRequest(link.console.log, follow=True, ticks=True)).run
    link.console.say(f"The job {summaries.outcome(run)}.")
    if run.cause:
        link.console.say(run.cause)
    if run.limit:
        link.console.say(
            f"`cloudtrain up --{run.limit} ...` extends it, and `train --resume` carries on."
        )
    return run


def show_latest_log(state: State, link: Link | None, console: Console, request: LogRequest) -> Log:
    """From the machine, or else as it was last fetched."""
    failure = None
    try:
        run = link.agent.latest_run() if link else None
    except UnreachableError as error:
        run, failure = None, f"{error}\n`cloudtrain fetch` brings the log with it."
        if link and request.follow and link.provider.spot and link.provider.will_resume():
            run = status(link).run
    if link and run:
        return _show(link, run.id, request)

    last = state.last_run
    log = LogFiles(state.root / state.record.outputs / outputs.LOGS, last.id if last else "")
    if not (last and log.starts()):
        raise CloudtrainError(failure or "There is no log yet. Run `cloudtrain train`.")
    if failure:
        console.say("The machine is not answering; this is the log as last fetched.")
    part = Part(
        b"", request.offset if request.tail is None else log.start_of_last(request.tail), more=True
    )
    while part.more:
        request.write((part := log.read(part.offset)).data)
    console.end_log()
    return Log(last, part.offset)


def _await_first_backup(link: Link, run: Run) -> None:
    """Until then, a lost spot machine's replacement would have nothing to resume."""
    late = "The job runs, but its first backup is not done. `cloudtrain status` warns if it fails."
    with link.console.working("Copying the project to the bucket"):
        for _ in attempts(6 * 3600, late):
            health = link.agent.backup_health()
            if health.run == run.id:
                return
            if health.problem:
                link.console.say(f"The job runs, but it has no backup yet: {health.problem}")
                return


def _show(link: Link, run_id: str, request: LogRequest) -> Log:
    with link.minding_the_bill():
        try:
            return _stream(link, run_id, request)
        except KeyboardInterrupt:
            # A rented machine's bill is named on the way out.
            bill = None if link.provider.rents else link.provider.bill()
            link.console.say("\n" + summaries.detached(bill))
            raise
        finally:
            link.console.end_log()


def _stream(link: Link, run_id: str, request: LogRequest) -> Log:
    follow, offset, tail, provider = request.follow, request.offset, request.tail, link.provider
    outage, waits, interruptions = _Outage(link), follow and tail is None, None
    ticker = Ticker(link)
    while True:
        try:
            if waits:
                part, run = link.agent.next_log(run_id, offset)
            else:
                part, run = link.agent.log(run_id, offset, tail)
        except UnreachableError:
            if provider.rents and (ended := _ended_meanwhile(link)):
                link.console.say("\nThe machine has stopped; `fetch` brings the rest of the log.")
                return Log(ended, offset)
            if not (follow and outage.endure(RECONNECT_SECONDS)):
                raise
            continue
        replaced, interruptions = interruptions not in (None, run.interruptions), run.interruptions
        if replaced and offset > run.log_joint:
            # We saw lines that the lost machine had not backed up.
            offset = run.log_joint
            continue
        request.write(part.data)
        waits, offset, tail = follow, part.offset, None
        if part.more or (follow and run.state == "running"):
            outage.end()
            if request.ticks:
                ticker.tick(part.data)
        elif not (follow and run.state == "interrupted" and outage.expects_successor()):
            link.state.saw(run)
            return Log(run, offset)


class _Outage:
    """The time without a machine that runs the job."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._since: float | None = None
        self._said = ""

    def end(self) -> None:
        self._since, self._said = None, ""

    def expects_successor(self) -> bool:
        return self._link.provider.will_resume() and self.endure(_NOTICE_SECONDS)

    def endure(self, seconds: float) -> bool:
        """Wait a moment, unless it has lasted that long."""
        link, now = self._link, time.monotonic()
        text, pause = "The connection is lost; the job goes on. Reconnecting ...", 0.5
        with contextlib.suppress(UnreachableError):
            if link.provider.will_resume():
                text = "The spot machine is lost or silent. Waiting for it, or for a new one ..."
                # AWS may have none for hours. The group's own deadline ends that wait.
                if link.provider.condition().state == "starting":
                    self._since, pause = now, 2
        if not self._said:
            link.console.say(f"\n{text}")
        self._since, self._said = self._since or now, text
        link.hang_up()
        time.sleep(min(10, pause + (now - self._since) / 4))
        return now - self._since <= seconds


def _ended_meanwhile(link: Link) -> Run | None:
    """While the laptop slept, the job may have finished and the machine stopped itself."""
    with contextlib.suppress(UnreachableError):
        if link.provider.condition().state in ("stopped", "none"):
            return status(link).run
    return None
