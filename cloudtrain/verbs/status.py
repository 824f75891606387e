"""How the machine and the job are doing, from the best source that answers."""

import contextlib
import time
from dataclasses import replace

from cloudtrain.console import duration_text
from cloudtrain.errors import CloudtrainError
from cloudtrain.link import Link
from cloudtrain.results import MachineStatus, Status
from cloudtrain.runs import Run
from cloudtrain.verbs import limit
from cloudtrain.verbs.fetch import from_backup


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
            result.run = max(filter(None, [backup.run, run]), key=_progress)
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
    visited = link.machine.root is not None
    link.state.saw(current := link.agent.latest_run() if visited else None)
    result = Status(machine, current or link.state.last_run, *limit.spend(link, reachable=visited))
    if visited and link.provider.rents and (health := link.agent.backup_health()).problem:
        age = (
            f"is {duration_text(time.time() - health.good)} old"
            if health.good
            else "is yet to come"
        )
        result.warnings.append(f"Backups are failing ({health.problem}). The last good one {age}.")
    return result


def _progress(run: Run) -> tuple[int, bool]:
    """Of two records of one run, the later is the greater."""
    return run.interruptions, run.state != "running"
