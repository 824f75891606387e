"""This machine's running time and cost, kept on its disk and, if it has one, in its bucket."""

import contextlib
import math
import time
from dataclasses import replace
from pathlib import Path

import psutil

from cloudtrain.agent import processes
from cloudtrain.agent.place import Place
from cloudtrain.agent.rental import Rental
from cloudtrain.basics import encoding
from cloudtrain.basics.files import write_atomically
from cloudtrain.spending import limits
from cloudtrain.spending.limits import Account, Stint, Terms

_PRICE_EVERY = 900


def terms_file(place: Place) -> Path:
    return place.home / "terms.json"


def backstop_file(place: Place) -> Path:
    return place.home / "backstop"


def read_terms(place: Place) -> Terms | None:
    return encoding.load_json_if_there(terms_file(place), Terms, limits.VERSION)


def read_account(place: Place) -> Account | None:
    """Up to this moment."""
    file, stop = place.home / "account.json", place.home / "stop.json"
    if not file.exists():
        return None
    account = encoding.load_json(file, Account, limits.VERSION)
    account.terms = _newer(account.terms, read_terms(place))
    if stop.exists() and stop.stat().st_size:
        account.add(encoding.load_json(stop, Stint, limits.VERSION))
    if is_running(account):
        account.stints[-1].run_to(time.time())
    return account


def is_running(account: Account) -> bool:
    return bool(account.stints) and account.stints[-1].boot == _boot()


class Meter:
    """Carries on this boot's stint, or begins one."""

    def __init__(self, place: Place, rental: Rental | None) -> None:
        self._place = place
        self._rental = rental
        self._priced = time.monotonic()
        self._saved = -math.inf
        self._told: object = None
        self.account = read_account(place) or Account(read_terms(place) or Terms())
        if not is_running(self.account):
            self._begin()
        self.stint = self.account.stints[-1]

    def tick(self) -> None:
        """Never fails: the limits must hold with a full disk, and with no network."""
        stint, now = self.stint, time.monotonic()
        stint.run_to(time.time())
        if not (self._rental and self._rental.spot):
            stint.price = self.account.terms.price
        elif now - self._priced > _PRICE_EVERY:
            self._priced = now
            self._ask_price(stint)
        news = self.account.terms.serial, stint.price, stint.outcome, stint.sealed, stint.boot
        if news != self._told or now - self._saved >= limits.HEARTBEAT:
            self._told, self._saved = news, now
            self.save()

    def hear_terms(self, *, from_bucket: bool) -> None:
        with contextlib.suppress(Exception):
            self.account.terms = _newer(self.account.terms, read_terms(self._place))
            if from_bucket and self._rental:
                self.account.terms = _newer(self.account.terms, self._bucket_terms(self._rental))
        if self.stint.serial != self.account.terms.serial:
            self.stint.serial, self.stint.outcome = self.account.terms.serial, None

    def save(self) -> None:
        line = self.account.backstop(self.stint.end)
        with contextlib.suppress(OSError):
            encoding.save_json(self._place.home / "account.json", self.account)
            write_atomically(backstop_file(self._place), line.encode())
        with contextlib.suppress(Exception):
            if self._rental and self._rental.leads:
                self._rental.books.note(self.stint)
                self._rental.books.set_backstop(line)

    def _begin(self) -> None:
        terms, start, rental = self.account.terms, time.time(), self._rental
        if rental:
            terms = _newer(terms, self._bucket_terms(rental))
            self.account.terms = terms
            if rental.leads:
                self.account = rental.books.account(terms)
            ends = (stint.end for stint in self.account.stints)
            start = min(start, max([psutil.Process(1).create_time(), *ends]))
        stint = Stint(terms.serial, start, start, boot=_boot(), price=terms.price)
        if rental and rental.spot:
            self._ask_price(stint)
            # The machine before this one met a limit, and its group did not hear of it.
            if self.account.outcome in limits.LIMITS:
                stint.outcome = self.account.outcome
        if rental and rental.leads:
            rental.books.claim(stint)
        (self._place.home / "stop.json").unlink(missing_ok=True)
        self.account.stints.append(stint)

    def _ask_price(self, stint: Stint) -> None:
        with contextlib.suppress(Exception):
            stint.price = (self._rental and self._rental.spot_price()) or stint.price

    def _bucket_terms(self, rental: Rental) -> Terms | None:
        from cloudtrain.spending.books import TERMS

        return rental.books.read(TERMS, Terms)


def adopt(place: Place, terms: Terms, client_time: float) -> None:
    """A host's clock may be hours off."""
    old = read_terms(place)
    if not old or old.serial != terms.serial:
        deadline = terms.deadline and terms.deadline - client_time + time.time()
        encoding.save_json(terms_file(place), replace(terms, deadline=deadline))


def _newer(terms: Terms, other: Terms | None) -> Terms:
    return other if other and other.serial > terms.serial else terms


def _boot() -> str:
    """A container starts anew under the same kernel."""
    with contextlib.suppress(OSError):
        return processes.identity(1) or processes.boot_id()
    return processes.boot_id()
