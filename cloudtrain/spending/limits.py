"""What a machine may spend, and what it has spent. The client and the agent reckon alike."""

import time
from dataclasses import dataclass, field, replace
from typing import Literal

from cloudtrain.records.results import Spend

VERSION = 1
# The longest that a machine runs on past a limit, to save and back up. The watchdog has it too.
GRACE = 300
# How often a machine writes down that it is still running.
HEARTBEAT = 30
_LEAD = 120
_NEVER = 10**10

# `halt` is the client's wish; `notice` is AWS's, when it takes a spot machine back.
Outcome = Literal["budget", "time", "idle", "halt", "notice", "failed boot"]
LIMITS = ("budget", "time", "idle")


@dataclass
class Terms:
    """Written by the client alone."""

    serial: int = 0  # grows with each change; what ended a machine holds only under its serial
    budget: float | None = None
    time: int | None = None
    deadline: float | None = None  # when `time` runs out
    idle: int | None = None
    price: float | None = None  # per hour; a spot machine looks up its own
    currency: str | None = None
    stop_command: str | None = None  # without one, a limit stops only the job
    job_only: bool = False  # the meter runs only while a job does
    halt: bool = False  # back everything up, and stop
    version: int = VERSION

    def reissued(self) -> "Terms":
        # By the clock, so that it also outranks what another computer has issued.
        return replace(self, serial=max(self.serial + 1, int(time.time())))

    @property
    def are_idle(self) -> bool:
        """Whether there is nothing to count or to enforce."""
        return not (self.price or self.time or self.idle)


@dataclass
class Stint:
    """One stretch of a machine's running."""

    serial: int
    start: float
    end: float  # as last seen
    outcome: Outcome | None = None
    cause: str | None = None  # of a failed boot
    boot: str = ""  # while it may go on: the boot that it belongs to
    epoch: int = 0  # counts the project's machines and their boots
    price: float | None = None
    cost: float | None = None
    sealed: bool = False  # the bucket holds all that the disk does
    version: int = VERSION

    def run_to(self, now: float) -> None:
        if self.price is not None:
            self.cost = (self.cost or 0) + max(0, now - self.end) * self.price / 3600
        self.end = max(self.end, now)


@dataclass
class Account:
    terms: Terms
    stints: list[Stint] = field(default_factory=list)  # oldest first
    version: int = VERSION

    @property
    def price(self) -> float | None:
        return (self.stints[-1].price if self.stints else None) or self.terms.price

    @property
    def outcome(self) -> Outcome | None:
        last = self.stints[-1] if self.stints else None
        return last.outcome if last and last.serial == self.terms.serial else None

    @property
    def spent(self) -> float | None:
        if self.price is None:
            return None
        total = sum(stint.cost or 0 for stint in self.stints)
        for lost, after in zip(self.stints, self.stints[1:], strict=False):
            # One that vanished ran on, unseen, for up to a heartbeat.
            if lost.boot:
                total += min(HEARTBEAT, max(0, after.start - lost.end)) * (lost.price or 0) / 3600
        return total

    def add(self, seen: Stint) -> None:
        """Take in a stretch that the watchdog or AWS reports, and the agent may have missed."""
        known = [each for each in self.stints if each.start <= seen.end and seen.start <= each.end]
        stint = known[-1] if known else Stint(seen.serial, seen.start, seen.start, price=self.price)
        stint.run_to(seen.end)
        if seen.outcome and not stint.outcome:
            stint.serial, stint.outcome, stint.boot = seen.serial, seen.outcome, ""
        if not known:
            self.stints = sorted([*self.stints, stint], key=lambda each: each.start)

    def seconds_left(self, now: float) -> dict[Outcome, float]:
        left: dict[Outcome, float] = {}
        if self.terms.budget and self.price:
            left["budget"] = (self.terms.budget - (self.spent or 0)) / self.price * 3600
        if self.terms.deadline:
            left["time"] = self.terms.deadline - now
        return left

    def reached(self, now: float) -> Outcome | None:
        """The limit that is so near that the job must save now."""
        terms = self.terms
        whole = {"time": terms.time or 0, "budget": (terms.budget or 0) / (self.price or 1) * 3600}
        for limit, left in self.seconds_left(now).items():
            if left <= min(_LEAD, whole[limit] / 10):
                return limit
        return None

    def backstop(self, now: float) -> str:
        """The line that the watchdog reads."""
        terms, affordable = self.terms, self.seconds_left(now).get("budget", _NEVER)
        numbers = terms.serial, terms.idle or _NEVER, terms.deadline or _NEVER, now, affordable
        return " ".join(str(max(0, int(number))) for number in numbers) + "\n"

    def report(self, now: float, *, running: bool) -> Spend:
        terms, left = self.terms, self.seconds_left(now) if running and not self.outcome else {}
        first = min(left, key=left.__getitem__, default=None)
        return Spend(
            self.price,
            terms.currency,
            self.spent,
            terms.budget,
            terms.time,
            terms.idle,
            next_limit=first,
            seconds_left=max(0, int(left[first])) if first else None,
            ended_by=self.outcome,
            cause=self.stints[-1].cause if self.outcome else None,
        )
