"""How the machine and the job are doing, from the best source that answers."""

import contextlib
from dataclasses import replace

from cloudtrain.errors import CloudtrainError
from cloudtrain.link import Link
from cloudtrain.results import MachineStatus, Status
from cloudtrain.verbs.fetch import from_backup


def status(link: Link) -> Status:
    provider, run = link.provider, link.state.last_run
    try:
        machine = provider.condition()
        if machine.state == "ready":
            current = link.agent.latest_run() if link.machine.root else None
            link.state.saw(current)
            if link.machine.prepared is None:
                detail = "Its set-up is not finished. If nothing is at it, run `cloudtrain up`."
                machine = replace(machine, state="starting", detail=detail)
            return Status(machine, current or run)
    except CloudtrainError as error:
        machine = MachineStatus("unreachable", link.machine.provider, provider.label, str(error))

    with contextlib.suppress(CloudtrainError):
        backup = from_backup(link)
        if backup and backup.run and (run is None or backup.run.id == run.id):
            run = run if run and run.state != "running" else backup.run
    if run and run.state == "running" and machine.state != "unreachable":
        run = replace(run, state="interrupted")
    return Status(machine, run)
