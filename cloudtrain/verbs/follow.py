"""Showing a run's log, across lost connections."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from cloudtrain import outputs, reports
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.link import Link
from cloudtrain.logs import LogFiles, Part
from cloudtrain.results import Log
from cloudtrain.runs import Run
from cloudtrain.state import State
from cloudtrain.verbs.status import status

_RECONNECT_SECONDS = 600


@dataclass
class Wish:
    write: Callable[[bytes], None]
    follow: bool
    offset: int = 0
    tail: int | None = None


def attend(link: Link, run: Run, *, detach: bool) -> Run:
    """Stay with a job until it ends, or say how to come back to it."""
    if detach:
        link.console.say(reports.detached(link.provider.bill()))
        return run
    run = _show(link, run.id, Wish(link.console.log, follow=True)).run
    link.console.say(f"The job {reports.outcome(run)}.")
    return run


def show_latest_log(state: State, link: Link | None, console: Console, wish: Wish) -> Log:
    """From the machine, or else as it was last fetched."""
    failure = None
    try:
        run = link.agent.latest_run() if link else None
    except UnreachableError as error:
        run, failure = None, f"{error}\n`cloudtrain fetch` brings the log with it."
    if link and run:
        return _show(link, run.id, wish)

    last = state.last_run
    log = LogFiles(state.root / state.record.outputs / outputs.LOGS, last.id if last else "")
    if not (last and log.starts()):
        raise CloudtrainError(failure or "There is no log yet. Run `cloudtrain train`.")
    if failure:
        console.say("The machine is not answering; this is the log as last fetched.")
    part = Part(b"", wish.offset if wish.tail is None else log.start_of_last(wish.tail), more=True)
    while part.more:
        wish.write((part := log.read(part.offset)).data)
    console.end_log()
    return Log(last, part.offset)


def _show(link: Link, run_id: str, wish: Wish) -> Log:
    with link.minding_the_bill():
        try:
            return _stream(link, run_id, wish)
        except KeyboardInterrupt:
            # A rented machine's bill is named on the way out.
            bill = None if link.provider.rents else link.provider.bill()
            link.console.say("\n" + reports.detached(bill))
            raise
        finally:
            link.console.end_log()


def _stream(link: Link, run_id: str, wish: Wish) -> Log:
    follow, offset, tail = wish.follow, wish.offset, wish.tail
    lost_at, waits = None, False
    while True:
        try:
            if waits:
                part, run = link.agent.next_log(run_id, offset)
            else:
                part, run = link.agent.log(run_id, offset, tail)
        except UnreachableError:
            if link.provider.rents and (ended := _ended_meanwhile(link)):
                link.console.say("\nThe machine has stopped; `fetch` brings the rest of the log.")
                return Log(ended, offset)
            if lost_at is None and follow:
                lost_at = time.monotonic()
                link.console.say("\nThe connection is lost; the job goes on. Reconnecting ...")
            if lost_at is None or time.monotonic() - lost_at > _RECONNECT_SECONDS:
                raise
            link.hang_up()
            time.sleep(min(10, 0.5 + (time.monotonic() - lost_at) / 4))
            continue
        wish.write(part.data)
        lost_at, waits, offset, tail = None, follow, part.offset, None
        if not (part.more or (follow and run.state == "running")):
            link.state.saw(run)
            return Log(run, offset)


def _ended_meanwhile(link: Link) -> Run | None:
    """While the laptop slept, the job may have finished and the machine stopped itself."""
    with contextlib.suppress(UnreachableError):
        if link.provider.condition().state in ("stopped", "none"):
            return status(link).run
    return None
