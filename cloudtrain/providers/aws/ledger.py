"""Dealing with a machine through its bucket: its terms, its spend, and the order to stop."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from cloudtrain.basics.waiting import attempts
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra.resources import group
from cloudtrain.providers.aws.node import BOOT_SECONDS, Node
from cloudtrain.spending import books
from cloudtrain.spending.limits import Account, Stint, Terms

if TYPE_CHECKING:
    from cloudtrain.providers.aws.provider import AwsProvider

_BACKUP_SECONDS = 1800
# What a machine gets, past its limits, to hand over work that is only on its disk.
_RESCUE_SECONDS = 6 * 3600


class Ledger:
    def __init__(self, provider: "AwsProvider") -> None:
        self._aws = provider
        self._books = provider.books
        self._node = Node(provider)

    def account(self) -> Account:
        """As the bucket has it, and as AWS's listing brings it up to date."""
        known = [self._aws.machine.terms, self._books.read(books.TERMS, Terms) or Terms()]
        account = self._books.account(max(known, key=lambda terms: terms.serial))
        phase, found = self._node.compute.look()
        if found and phase in ("pending", "running"):
            account.add(Stint(account.terms.serial, found["LaunchTime"].timestamp(), time.time()))
        return account

    def publish(self, terms: Terms) -> None:
        if self._aws.spot and terms.deadline:
            group.set_deadline(self._aws.cloud, terms.deadline)
        record = self._aws.state.record
        self._books.write(
            books.RECORD,
            books.Label(record.outputs, record.checkpoints, self._aws.spot, self._aws.nodes),
        )
        self._books.set_backstop(replace(self.account(), terms=terms).backstop(time.time()))
        self._books.write(books.TERMS, terms)

    def order(self, *, halt: bool, lift: bool) -> int:
        """Terms for the time being: the record keeps the user's own."""
        terms = replace(self.account().terms.reissued(), halt=halt)
        if lift:
            terms.budget, terms.time = None, _RESCUE_SECONDS
            terms.deadline = time.time() + _RESCUE_SECONDS
        self.publish(terms)
        return terms.serial

    def is_sealed(self) -> bool:
        phase, found = self._node.look()
        if phase not in ("stopping", "stopped") or self._aws.spot:
            return phase in ("stopped", "gone", "unmade")
        last = self._books.account(self._aws.machine.terms).stints[-1:]
        return any(s.sealed and found and s.end > found["LaunchTime"].timestamp() for s in last)

    def seal(self) -> None:
        phase, found = self._node.look()
        guarded = any(stint.epoch for stint in self.account().stints)
        if self.is_sealed() or not guarded:
            return
        self._aws.cancel_job()
        late = f"There is no word from {self._aws.label} that it has backed up its disk."
        with self._aws.console.working(f"Waiting for {self._aws.label} to back up and stop"):
            if self._aws.spot and not found:
                self._node.compute.stop()
            else:
                serial = self.order(halt=True, lift=phase in ("stopping", "stopped"))
                for _ in attempts(30 if phase == "running" else BOOT_SECONDS, late):
                    if any(stint.serial == serial for stint in self._books.account(Terms()).stints):
                        break
                    if self._node.look()[0] == "stopped":
                        if self._aws.spot:
                            break
                        self._node.start()
            for _ in attempts(_BACKUP_SECONDS, late):
                if self._node.look()[0] in ("stopped", "gone"):
                    break
        if not self.is_sealed():
            raise CloudtrainError(late)
