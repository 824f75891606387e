"""Giving the machine back, but only once its results are home."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

from cloudtrain import checkpoints
from cloudtrain.errors import CloudtrainError, UnreachableError, explained
from cloudtrain.harvest import ESSENTIALS, Harvest, Scope
from cloudtrain.hosts.base import Host
from cloudtrain.link import Link
from cloudtrain.local_files import local_checkpoints
from cloudtrain.results import Down, Fetched
from cloudtrain.runs import STOP_SECONDS
from cloudtrain.verbs import limit
from cloudtrain.verbs.fetch import Origin, fetch, from_backup, from_machine
from cloudtrain.verbs.status import status


def down(link: Link, *, yes: bool, newest: bool, discard: bool) -> Down:
    provider, record = link.provider, link.state.record
    fetched = Fetched(str(link.state.root / record.outputs))
    # First, since it fails with another account's credentials.
    provider.condition()
    if discard:
        link.console.confirm(f"Give up all that is not fetched from {provider.summary}?", yes=yes)
    elif link.machine.touched or (link.machine.prepared and not provider.rents):
        _rescue(link, Scope(older_checkpoints=not newest, leftovers=True), fetched, yes)
    hosts: list[Host | None] = [None]
    if not provider.rents:
        hosts = link.on_each(lambda node: _reach(node, discard=discard), "Stopping the machines")
    result = _with_costs(link, fetched, reachable=hosts[0] is not None)

    # From here on a second `down` has nothing to fetch, and only finishes the removal.
    link.machine.touched = link.machine.prepared = None
    if (run := link.state.last_run) and run.state == "running":
        link.state.saw(replace(run, state="stopped" if discard else "interrupted"))
    link.state.save()
    if provider.rents:
        link.hang_up()
        provider.release(None)
    else:
        armed = not link.machine.terms.are_idle
        link.on_each(
            lambda node: _leave(node, hosts[node.machine.rank], armed=armed),
            "Clearing the machines",
            first=False,
        )
        _leave(link, hosts[0], armed=armed)
    link.state.forget_machine()
    return result


def _reach(link: Link, *, discard: bool) -> Host | None:
    """None for a host that does not answer, and that holds nothing we still want."""
    if not (discard or link.machine.rank):
        return link.host
    host = None
    # This is also how the record of a host that is gone for good is dropped.
    with contextlib.suppress(CloudtrainError):
        if link.machine.root:
            host = link.host
            link.agent.stop(STOP_SECONDS if link.provider.in_place else 0)
    return host


def _leave(link: Link, host: Host | None, *, armed: bool) -> None:
    if link.machine.rank and not link.machine.root:
        return  # an earlier `down` has done it
    if host and armed:
        link.agent.disarm()
    link.provider.release(host)
    if not link.provider.in_place:
        _end_the_bill(link, reachable=host is not None)
    if link.machine.rank:
        link.machine.root = None
        link.state.save()


def _with_costs(link: Link, fetched: Fetched, *, reachable: bool) -> Down:
    result = Down(**asdict(fetched))
    # No figure is worth keeping a machine for.
    with contextlib.suppress(CloudtrainError):
        if spend := limit.spend(link, reachable=reachable)[0]:
            result.spent, result.currency = spend.spent, spend.currency
        if fetched.bytes and (price := link.provider.download_price()):
            result.download_cost = price * fetched.bytes / 2**30
    return result


def _end_the_bill(link: Link, *, reachable: bool) -> None:
    link.adopt_corrections()
    label, command = link.provider.label, link.machine.settings.get("stop_command")
    if not (command and reachable):
        link.console.say(f"{label} is still on: if it is rented, it bills until you stop it.")
    elif link.agent.others_work():
        link.console.say(f"Another project works on {label}, so it stays on, and bills on.")
    else:
        path = 'PATH=$PATH:/usr/sbin:/sbin; cd; eval "$0"'
        variables = link.site.job_variables
        # A host that goes down takes the connection with it.
        with contextlib.suppress(UnreachableError):
            done = link.host.run(["bash", "--norc", "-c", path, command], env=variables)
            if done.exit_code not in (0, 143, 255):
                raise CloudtrainError(
                    f"The results are home, but `stop_command` failed, and {label} still bills. "
                    f"Stop it yourself, or mend that and run `cloudtrain down` again."
                    + done.last_lines
                )
        link.console.say(f"Ran `stop_command` on {label}.")


def _rescue(link: Link, scope: Scope, total: Fetched, yes: bool) -> None:
    provider, run = link.provider, status(link).run
    # If the machine does not answer, the last that we know of the job must do.
    if run and (run.state == "running" or (run.state == "interrupted" and provider.will_resume())):
        link.console.confirm(
            "The job is still running. Stop it, and give the machine back?", yes=yes
        )
    try:
        with explained():
            first = _from_rented(link, scope, yes) if provider.rents else _from_disk(link, scope)
            for each in filter(None, [first, *_from_others(link, scope, yes)]):
                total.files, total.bytes = total.files + each.files, total.bytes + each.bytes
                total.set_aside += each.set_aside
    except CloudtrainError as error:
        kept = "Nothing was removed."
        if provider.rents:
            provider.pause()
            kept = "The machine is now stopped; its disk and bucket are kept, and still bill."
        if provider.spot:
            kept = "The machine stops once it has backed up; its bucket is kept, and still bills."
        raise CloudtrainError(
            f"{error}\nThe results are not all home. {kept} Run `cloudtrain down` again, "
            "or `cloudtrain down --discard` to give them up."
        ) from error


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


def _from_others(link: Link, scope: Scope, yes: bool) -> Iterator[Fetched]:
    """What the other nodes never handed to the first."""
    machine, run, rents = link.machine, link.state.last_run, link.provider.rents
    gathered = not machine.touched or bool(run and run.gathered and run.id == machine.touched)
    if not link.others or (rents and gathered and not machine.open_to_others):
        return
    states = {node: node.provider.condition().state for node in link.others}
    if "stopped" in states.values():
        link.console.say("The other nodes' disks may hold work that the first one lacks.")
        link.provider.wake_for_rescue(yes=yes)
    for node in [node for node, state in states.items() if state != "none"]:
        try:
            node.lock()
        except UnreachableError:
            if gathered and not rents:
                continue
            raise
        node.agent.stop(STOP_SECONDS)
        origin = Origin(node.lanes, partial(_remains, node), None, complete=True)
        yield fetch(link, origin, scope, every_file=True)


def _remains(node: Link, scope: Scope) -> Harvest:
    return node.agent.remains(node.machine.rank)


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
