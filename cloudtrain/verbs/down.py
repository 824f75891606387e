"""Giving the machine back, but only once its results are home."""

import contextlib
from dataclasses import replace

from cloudtrain import checkpoints
from cloudtrain.errors import CloudtrainError, UnreachableError, explained
from cloudtrain.harvest import ESSENTIALS, Scope
from cloudtrain.lanes import Lanes
from cloudtrain.link import Link
from cloudtrain.local_files import local_checkpoints
from cloudtrain.results import Fetched
from cloudtrain.runs import STOP_SECONDS
from cloudtrain.verbs.fetch import Origin, fetch, from_backup, from_machine
from cloudtrain.verbs.status import status


def down(link: Link, *, yes: bool, newest: bool, discard: bool) -> Fetched:
    provider, record, host = link.provider, link.state.record, None
    result = Fetched(str(link.state.root / record.outputs))
    # First, since it fails with another account's credentials.
    provider.condition()
    if discard:
        link.console.confirm(f"Give up all that is not fetched from {provider.label}?", yes=yes)
        if not provider.rents:
            # This is also how the record of a host that is gone for good is dropped.
            with contextlib.suppress(CloudtrainError):
                host = link.host
                link.agent.stop(STOP_SECONDS if provider.in_place else 0)
    else:
        if link.machine.touched or (link.machine.prepared and not provider.rents):
            scope = Scope(older_checkpoints=not newest, leftovers=True)
            result = _rescue(link, scope, yes) or result
        host = None if provider.rents else link.host

    # From here on a second `down` has nothing to fetch, and only finishes the removal.
    link.machine.touched = link.machine.prepared = None
    if (run := link.state.last_run) and run.state == "running":
        link.state.saw(replace(run, state="stopped" if discard else "interrupted"))
    link.state.save()
    if provider.rents:
        link.hang_up()
    provider.release(host)
    link.state.forget_machine()
    return result


def _rescue(link: Link, scope: Scope, yes: bool) -> Fetched | None:
    provider, now = link.provider, status(link)
    # If the machine does not answer, the last that we know of the job must do.
    run, state = now.run, provider.condition().state
    if run and run.state == "running":
        link.console.confirm(
            "The job is still running. Stop it, and give the machine back?", yes=yes
        )
    try:
        with explained():
            origin = _origin(link, state)
            result = fetch(link, origin, scope, every_file=True) if origin else None
            if origin and isinstance(origin.source, Lanes):
                _salvage(link)
            return result
    except CloudtrainError as error:
        kept = "Nothing was removed."
        if provider.rents:
            provider.pause()
            kept = "The machine is now stopped; its disk and bucket are kept, and still bill."
        raise CloudtrainError(
            f"{error}\nThe results are not all home. {kept} Run `cloudtrain down` again, "
            "or `cloudtrain down --discard` to give them up."
        ) from error


def _origin(link: Link, state: str) -> Origin | None:
    if state == "ready":
        try:
            return _stopped_job(link)
        except UnreachableError:
            link.hang_up()
            if (backup := from_backup(link)) and backup.complete:
                return backup
            raise
    backup = from_backup(link)
    if state == "none" or (backup and backup.complete):
        return backup
    link.console.say("The machine's disk may hold newer work than its backup.")
    link.provider.wake()
    return _stopped_job(link)


def _stopped_job(link: Link) -> Origin:
    link.lock()
    with link.console.working("Waiting for the job to save and end", announce=False):
        link.agent.stop(STOP_SECONDS)
    return from_machine(link)


def _salvage(link: Link) -> None:
    """The bucket may hold the good copy of a checkpoint that its trainer was cut off rewriting."""
    if not (backup := from_backup(link)):
        return
    held, top = backup.harvest(ESSENTIALS), link.state.record.outputs + "/"
    there = link.agent.situation().checkpoints
    if {top + file for each in there if each.problem for file in each.files}.isdisjoint(
        held.newest
    ):
        return
    ours = checkpoints.newest(local_checkpoints(link.state))
    step = next((each.step for each in held.checkpoints if list(each.files) == held.newest), None)
    if ours is None or (step or 0) > (ours.step or 0):
        only = replace(held.without(held.files.keys() - held.newest), origins={}, busy=[])
        fetch(link, replace(backup, harvest=lambda scope: only, run=None), ESSENTIALS)
