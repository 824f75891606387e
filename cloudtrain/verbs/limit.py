"""Handing a machine its limits, and asking it what it has spent."""

import contextlib
import time
from dataclasses import dataclass, replace
from functools import partial

from cloudtrain.basics import encoding
from cloudtrain.client.link import Link
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.providers.wishes import Wishes, require_budget
from cloudtrain.records.results import Spend
from cloudtrain.spending import costs

_VERSION = 1


@dataclass
class _Seen:
    spend: Spend
    time: float
    version: int = _VERSION


def arm(link: Link, wishes: Wishes, *, for_job: bool = False) -> bool:
    """Returns whether the terms changed."""
    provider, old, agent = link.provider, link.machine.terms, link.agent
    terms = wishes.terms(provider.basis(), restart=False)
    if terms.stop_command and terms.stop_command != old.stop_command and not provider.rents:
        link.on_each(partial(_try_stop_command, terms.stop_command), "Trying `stop_command`")
    if not (terms.are_idle and old.are_idle):
        account, now, armed = agent.standing()
        over = account and (account.outcome or account.reached(now))
        if over and for_job and provider.rents and terms == old:
            raise CloudtrainError(
                f"The machine is stopping. {costs.ending(over)}. Run `cloudtrain up` first."
            )
        if account:
            require_budget(account, terms)
        # Where a limit can stop only the job, the time is the job's.
        if over or (for_job and terms.time and not terms.stop_command):
            terms = wishes.terms(provider.basis(), restart=True)
        # A `down` that was given up may have left terms of its own.
        if account and account.terms.serial > terms.serial:
            terms = replace(terms, serial=account.terms.serial).reissued()
        if terms != old or for_job:
            provider.publish(terms)
        if for_job or armed or not terms.job_only:
            # Each node counts its own time at the price of all, so none outruns its share.
            link.on_each(
                lambda node: node.agent.arm(terms, time.time(), node.provider.rental()),
                "Setting the limits",
            )
    wishes.grant(terms)
    link.state.save()
    return terms != old


def _try_stop_command(command: str, link: Link) -> None:
    link.agent.configure_login(link.site.job_variables)
    if obstacle := link.agent.stop_obstacle(command):
        raise UsageError(
            f"`machine.stop_command` could not end the bill of {link.provider.label}: {obstacle}. "
            "Correct it, then try again."
        )


def spend(link: Link, *, reachable: bool) -> tuple[Spend | None, list[str]]:
    """With the warnings that it calls for."""
    provider, terms, warnings = link.provider, link.machine.terms, []
    if terms.are_idle and not provider.rents:
        return None, []
    file = link.state.machine_folder / "spend.json"
    account, now, armed = link.agent.standing() if reachable else (None, time.time(), True)
    if account and not (armed or terms.job_only or account.outcome):
        warnings.append(
            "The agent that keeps the limits is not running. `cloudtrain up` starts it."
        )
    if account:
        found = account.report(now, running=armed)
        with contextlib.suppress(OSError):
            if not provider.rents:
                encoding.save_json(file, _Seen(found, time.time()))
        return found, warnings
    if provider.rents:
        return provider.spend(), warnings
    if not file.exists():
        return None, warnings
    # The host is off, and can't tell. But we know when its limit was due.
    seen = encoding.load_json(file, _Seen, _VERSION)
    last, passed = seen.spend, time.time() - seen.time
    if last.seconds_left is not None:
        due = passed >= 0.9 * last.seconds_left
        last.ended_by = last.next_limit if due and terms.stop_command else None
        last.next_limit = last.seconds_left = None
    if terms.idle and not last.ended_by:
        warnings.append("It may have stopped itself at its idle limit.")
    return last, [*warnings, "The spend is as last seen."]
