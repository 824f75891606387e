"""Getting everything off the machines before they are given back."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cloudtrain import checkpoints
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import local_checkpoints
from cloudtrain.errors import CloudtrainError, UnreachableError, explained
from cloudtrain.records.results import Fetched
from cloudtrain.records.runs import STOP_SECONDS
from cloudtrain.transfer.harvest import ESSENTIALS, Harvest, Scope
from cloudtrain.verbs.fetch import Origin, fetch, from_backup, from_machine
from cloudtrain.verbs.status import status


def rescue(link: Link, scope: Scope, total: Fetched, yes: bool) -> None:
    provider, run = link.provider, status(link).run
    # If the machine does not answer, the last that we know of the job must do.
    if run and (run.state == "running" or (run.state == "interrupted" and provider.will_resume())):
        link.console.confirm(
            "The job is still running. Stop it, and give the machine back?", yes=yes
        )
    try:
        with explained():
            for each in filter(None, _from_all(link, scope, yes)):
                total.files, total.size = total.files + each.files, total.size + each.size
                total.set_aside += each.set_aside
    except CloudtrainError as error:
        kept = "Nothing was removed."
        if provider.rents:
            provider.pause()
            kept = "The machine is now stopped; its disk and bucket are kept, and still bill."
        if provider.rents and link.others:
            kept = "All nodes are now stopped; their disks and bucket are kept, and still bill."
        if provider.spot:
            kept = "The machine stops once it has backed up; its bucket is kept, and still bills."
        raise CloudtrainError(
            f"{error}\nThe results are not all home. {kept} Run `cloudtrain down` again, "
            "or `cloudtrain down --discard` to give them up."
        ) from error


def _from_all(link: Link, scope: Scope, yes: bool) -> Iterator[Fetched | None]:
    if link.provider.rents:
        yield _from_rented(link, scope, yes)
    else:
        try:
            yield _from_disk(link, scope)
        except UnreachableError:
            # It may be gone for good, and `--discard` will then clear the others.
            with contextlib.suppress(CloudtrainError):
                yield from _from_others(link, scope, yes, everything=True)
            raise
    yield from _from_others(link, scope, yes, everything=False)


def _from_rented(link: Link, scope: Scope, yes: bool) -> Fetched | None:
    provider, state = link.provider, link.provider.condition().state
    if state == "ready" and provider.lets_us_in:
        try:
            return _from_disk(link, scope)
        except UnreachableError:
            link.hang_up()
            state = "unreachable"
    backup = from_backup(link)
    whole = backup and backup.complete and not (provider.spot and state != "unreachable")
    if not (whole or provider.is_sealed()):
        if state == "stopped" and provider.lets_us_in and not provider.spot:
            link.console.say("The machine's disk may hold newer work than its backup.")
            provider.wake_for_rescue(yes=yes)
            return _from_disk(link, scope)
        provider.seal()
    backup = backup if whole else from_backup(link)
    return fetch(link, backup, scope, every_file=True) if backup else None


def _from_disk(link: Link, scope: Scope) -> Fetched:
    link.lock()
    with link.console.working("Waiting for the job to save and end", announce=False):
        link.agent.stop(STOP_SECONDS)
    result = fetch(link, from_machine(link), scope, every_file=True)
    _salvage(link)
    return result


def _from_others(link: Link, scope: Scope, yes: bool, *, everything: bool) -> Iterator[Fetched]:
    """What the other nodes never handed to the first."""
    machine, run, rents = link.machine, link.state.last_run, link.provider.rents
    gathered = not machine.touched or bool(run and run.gathered and run.id == machine.touched)
    if not (link.others and link.provider.lets_us_in) or (
        rents and gathered and not machine.open_to_others
    ):
        return
    states, failures = {node: node.provider.condition().state for node in link.others}, []
    if "stopped" in states.values():
        link.console.say("The other nodes' disks may hold work that the first one lacks.")
        link.provider.wake_for_rescue(yes=yes)
    for node in [node for node, state in states.items() if state != "none"]:
        try:
            node.lock()
            node.agent.stop(STOP_SECONDS)
            origin = Origin(node.lanes, partial(_remains, node, everything), None, complete=True)
            yield fetch(link, origin, scope, every_file=True)
        except CloudtrainError as error:
            if rents or not (gathered and isinstance(error, UnreachableError)):
                failures.append(error)
    if failures:
        raise failures[0]


def _remains(node: Link, everything: bool, scope: Scope) -> Harvest:
    return node.agent.remains(node.machine.rank, everything)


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
