"""From the config's limits, and the flags of `up`, to the terms that a machine runs under."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from cloudtrain.errors import UsageError
from cloudtrain.spending.limits import Account, Terms
from cloudtrain.spending.money import money_text, parse_money
from cloudtrain.spending.quantities import from_flag, parse_duration
from cloudtrain.state import MachineRecord

if TYPE_CHECKING:
    from cloudtrain.config import Config

_ON_AWS = {"time": 72 * 3600, "idle": 15 * 60}


class Wishes:
    """A flag holds until the config's value for that limit changes."""

    def __init__(
        self, machine: MachineRecord, config: "Config", **flags: str | float | None
    ) -> None:
        self._machine = machine
        defaults = _ON_AWS if machine.provider == "aws" else {}
        values = defaults | config.limits.model_dump(exclude_none=True)
        self._configured = {name: str(value) for name, value in values.items()}
        self._new = {
            name: self._configured.get(name)
            for name in ("budget", "time", "idle")
            if self._configured.get(name) != machine.configured.get(name)
        }
        for name, value in flags.items():
            if value is not None and name == "time":
                self._new[name] = str(from_flag("--time", parse_duration, value))
            elif value is not None:
                from_flag(f"--{name}", parse_money, value)
                self._new[name] = str(value)

    @property
    def has_budget(self) -> bool:
        return bool(self._new.get("budget", self._machine.terms.budget))

    def terms(self, basis: Terms, *, restart: bool) -> Terms:
        """`basis` holds what the provider knows. With `restart`, the time counts from now."""
        old, new = self._machine.terms, self._new
        terms = replace(basis, serial=old.serial, budget=old.budget, time=old.time, idle=old.idle)
        if "budget" in new:
            terms.budget, currency = parse_money(new["budget"]) if new["budget"] else (None, None)
            if currency and terms.currency not in (None, currency):
                raise UsageError(
                    f"The budget is in {currency}, but this machine is priced in "
                    f"{terms.currency}. Give the budget in {terms.currency}."
                )
        if "idle" in new:
            terms.idle = int(new["idle"]) if new["idle"] else None
        if "time" in new:
            terms.time = int(new["time"]) if new["time"] else None
        if terms.time:
            terms.deadline = time.time() + terms.time if restart or "time" in new else old.deadline
        if terms.budget and not terms.price:
            raise UsageError(
                "No price is known for this machine, so a budget can't be kept. On an SSH host, "
                "set `machine.price`; else remove the budget, and limit the time."
            )
        return terms.reissued() if restart or terms != old else terms

    def grant(self, terms: Terms) -> None:
        self._machine.terms, self._machine.configured, self._new = terms, self._configured, {}


def require_budget(account: Account, terms: Terms) -> None:
    """Refuse to go on under `terms` with nothing left to spend."""
    spent = replace(account, terms=replace(terms, deadline=None))
    if spent.reached(0) or (account.outcome == "budget" and terms.budget == account.terms.budget):
        budget, used = (money_text(x, terms.currency) for x in (terms.budget, account.spent))
        raise UsageError(
            f"The budget of {budget} is used up ({used} so far). "
            "Give a higher total with `cloudtrain up --budget AMOUNT`."
        )
