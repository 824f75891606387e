"""Giving the machine back, but only once its results are home."""

import contextlib
from dataclasses import asdict, replace

from cloudtrain.client.link import Link
from cloudtrain.errors import CloudtrainError, UnreachableError
from cloudtrain.hosts.base import Host
from cloudtrain.records.results import Down, Fetched
from cloudtrain.records.runs import STOP_SECONDS
from cloudtrain.transfer.harvest import Scope
from cloudtrain.verbs import limit
from cloudtrain.verbs.rescue import rescue


def down(link: Link, *, yes: bool, newest: bool, discard: bool) -> Down:
    provider, record = link.provider, link.state.record
    fetched = Fetched(str(link.state.root / record.outputs))
    # First, since it fails with another account's credentials.
    provider.condition()
    if discard:
        link.console.confirm(f"Give up all that is not fetched from {provider.summary}?", yes=yes)
    elif link.machine.touched or (link.machine.prepared and not provider.rents):
        rescue(link, Scope(older_checkpoints=not newest, leftovers=True), fetched, yes)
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
        if fetched.size and (price := link.provider.download_price()):
            result.download_cost = price * fetched.size / 2**30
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
