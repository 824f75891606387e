"""How the machine and the job are doing, from the best source that answers."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

from cloudtrain.basics.words import duration_text
from cloudtrain.client.link import Link
from cloudtrain.errors import CloudtrainError
from cloudtrain.records.results import MachineStatus, Progress, Spend, Status
from cloudtrain.records.runs import Run
from cloudtrain.verbs import limit
from cloudtrain.verbs.fetch import from_backup
from cloudtrain.wording import outlook

RECONNECT_SECONDS = 600
_WATCH_EVERY = 2


def status(link: Link) -> Status:
    provider, run = link.provider, link.state.last_run
    try:
        machine = provider.condition()
        if machine.state == "ready" and provider.lets_us_in:
            return _from_the_machine(link, machine)
    except CloudtrainError as error:
        machine = MachineStatus("unreachable", link.machine.provider, provider.label, str(error))

    result = Status(machine, run)
    with contextlib.suppress(CloudtrainError):
        backup = from_backup(link)
        if backup and backup.run and (run is None or backup.run.id == run.id):
            result.run = max(filter(None, [backup.run, run]), key=_lateness)
        result.spend, result.warnings = limit.spend(link, reachable=False)
    if (
        result.run
        and result.run.state == "running"
        and machine.state not in ("unreachable", "ready")
    ):
        result.run = replace(result.run, state="interrupted")
    return result


def _from_the_machine(link: Link, machine: MachineStatus) -> Status:
    if link.machine.prepared is None:
        detail = "Its set-up is not finished. If nothing is at it, run `cloudtrain up`."
        machine = replace(machine, state="starting", detail=detail)
    elif link.provider.nodes > 1 and not link.provider.rents:
        machine = replace(machine, detail="Only the first of them was asked.")
    visited = link.machine.root is not None
    link.state.saw(current := link.agent.latest_run() if visited else None)
    result = Status(machine, current or link.state.last_run, *limit.spend(link, reachable=visited))
    if current:
        running = current.state == "running"
        result.progress, warnings = outlook_of(link, result.spend, running=running)
        result.warnings += warnings.values()
        # Some loggers write only now and then.
        if (seen := result.progress) and seen.step is not None and seen.unit == "step":
            seen.step = max(seen.step, current.saved_step or 0)
    if visited and link.provider.rents and (health := link.agent.backup_health()).problem:
        age = (
            f"is {duration_text(time.time() - health.good)} old"
            if health.good
            else "is yet to come"
        )
        result.warnings.append(f"Backups are failing ({health.problem}). The last good one {age}.")
    return result


def outlook_of(
    link: Link, spend: Spend | None, *, running: bool
) -> tuple[Progress | None, dict[str, str]]:
    if not ((progress := link.agent.progress()) and running):
        return progress, {}
    outlook.foresee(progress, spend)
    return progress, outlook.warnings(progress, spend, on_gpu=link.machine.has_gpu)


def watch(link: Link) -> Iterator[Status]:
    """Every few seconds, until the job has ended or the machine has been silent for long."""
    heard = time.monotonic()
    while True:
        yield (now := status(link))
        state = now.run.state if now.run else None
        if now.machine.state != "ready":
            link.hang_up()
        if now.machine.state != "unreachable":
            heard = time.monotonic()
        going_on = state == "running" or (state == "interrupted" and link.provider.will_resume())
        if not going_on or time.monotonic() - heard > RECONNECT_SECONDS:
            return
        time.sleep(_WATCH_EVERY)


def _lateness(run: Run) -> tuple[int, bool]:
    """Of two records of one run, the later is the greater."""
    return run.interruptions, run.state != "running"
