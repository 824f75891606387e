"""Showing a run's log, across lost connections."""

import time
from collections.abc import Callable

from cloudtrain.errors import UnreachableError
from cloudtrain.link import Link
from cloudtrain.results import Log

_RECONNECT_SECONDS = 600


def show_log(
    link: Link,
    run_id: str,
    write: Callable[[bytes], None],
    *,
    follow: bool,
    offset: int = 0,
    tail: int | None = None,
) -> Log:
    lost_at, waits = None, False
    while True:
        try:
            if waits:
                part, run = link.agent.next_log(run_id, offset)
            else:
                part, run = link.agent.log(run_id, offset, tail)
        except UnreachableError:
            if lost_at is None and follow:
                lost_at = time.monotonic()
                link.console.say("\nThe connection is lost; the job goes on. Reconnecting ...")
            if lost_at is None or time.monotonic() - lost_at > _RECONNECT_SECONDS:
                raise
            link.hang_up()
            time.sleep(min(10, 0.5 + (time.monotonic() - lost_at) / 4))
            continue
        write(part.data)
        lost_at, waits, offset, tail = None, follow, part.offset, None
        if not (part.more or (follow and run.state == "running")):
            link.state.saw(run)
            return Log(run, offset)
