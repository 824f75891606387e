"""Choosing a machine on AWS, naming its price, and trying place after place until one has room."""

import json
import os
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from cloudtrain.basics.words import count_text
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError
from cloudtrain.infra import access, boot, offers
from cloudtrain.infra.cloud import Cloud
from cloudtrain.infra.failover import Attempt, Failover, NoRoomError, describe
from cloudtrain.infra.offers import Offer
from cloudtrain.infra.prices import Price
from cloudtrain.infra.resources import group, secrets
from cloudtrain.providers.wishes import Wishes
from cloudtrain.spending import costs
from cloudtrain.spending.limits import Account, Terms
from cloudtrain.spending.money import money_text

if TYPE_CHECKING:
    from cloudtrain.providers.aws.provider import AwsProvider


class Renting:
    def __init__(
        self, provider: "AwsProvider", config: Config, wishes: Wishes, data_size: int
    ) -> None:
        self._provider = provider
        self._wishes = wishes
        offers.wanted_types(config)
        if config.machine.spot:
            secrets.check(config.read_secrets())
        with provider.console.working("Asking AWS what it offers", announce=False):
            found, refusals = offers.find_offers(config, data_size)
            if wishes.has_budget:
                found = _priced(found) or found
            self._failover = Failover(found, refusals)
            # What an `up` that was cut short has launched counts against the quota.
            if not provider.machine.cloud:
                self._failover.leave_out_what_quotas_forbid()
        if not self._failover.choices:
            raise self._no_room()
        self.first = self._failover.choices[0][0]

    @property
    def summary(self) -> str:
        """To follow "Rent"."""
        (offer, kind), *others = choices = self._failover.choices
        price, dearest = next(iter(offer.prices_of(kind)), None), _dearest(choices)
        what = (
            f"{offer.nodes} x {kind}, each"
            if offer.nodes > 1
            else f"a {'spot ' * offer.spot}{kind}"
        )
        text = f"{what} with {offer.disk} GB of disk in {offer.region}"
        text += f", {'together ' * (offer.nodes > 1)}at {_hourly(price)}"
        if others:
            kinds = ", ".join(dict.fromkeys(k for _, k in choices))
            regions = " or ".join(dict.fromkeys(o.region for o, _ in choices))
            text += f". If none is free, it takes the cheapest of {kinds} in {regions}"
            text += f", for up to {_hourly(dearest)}"
        elif dearest != price:
            text += f", or in another zone up to {_hourly(dearest)}"
        return text

    @property
    def limits(self) -> str:
        terms = self._terms(_dearest(self._failover.choices))
        return costs.allowance(
            Account(terms).report(time.time(), running=True), spot=self.first.spot
        )

    def rent(self, *, yes: bool) -> None:
        provider, console, failover = self._provider, self._provider.console, self._failover
        cloud = Cloud(self.first.region)
        account = cloud.sts.get_caller_identity()["Account"]
        provider.client_range(cloud)
        console.say(f"This rents {self.summary}.\n{self.limits}")
        console.confirm("Rent it?", yes=yes)

        # What an `up` that was cut short has made is taken over.
        for offer in failover.rounds(provider.machine.cloud.get("region")):
            try:
                failover.note(offer, self._launch(offer, account))
            except CloudtrainError as error:
                self._undo(error)
                if isinstance(error, NoRoomError):
                    failover.note(offer, error.attempts)
                elif failover.failures or {o.region for o, _ in failover.choices} - {offer.region}:
                    failover.give_up(offer.region, str(error))
                else:
                    raise
            else:
                if failover.failures:
                    console.say(f"Passed over:\n{describe(failover.failures)}")
                return
        raise self._no_room()

    def _launch(self, offer: Offer, account: str) -> list[Attempt]:
        from cloudtrain.infra import program

        provider, machine = self._provider, self._provider.machine
        if machine.cloud.get("region", offer.region) != offer.region:
            provider.remove()
        if not machine.cloud:
            # Recorded before anything exists, so that `down` finds it after any crash.
            provider.state.record.machine = machine
            name = f"cloudtrain-{machine.name}-{os.urandom(2).hex()}"
            provider.note(account=account, region=offer.region, name=name)
        dearest = _dearest([(offer, kind) for kind in offer.types])
        self._wishes.grant(terms := self._terms(dearest))
        provider.state.save()
        inputs = {
            "project": machine.name,
            "public_key": access.public_key(provider.key_file),
            "backstop": Account(terms).backstop(time.time()),
        }
        with provider.console.working(
            f"Renting {count_text(offer.nodes, 'machine')} in {offer.region}"
        ):
            made = provider.deployment().create(
                partial(program.machine, provider.cloud, offer, inputs)
            )
            if not offer.spot:
                kind = machine.cloud["type"] = made["type"]
                price = _dearest([(offer, kind)])
                if not price and (listed := provider.listed_price(kind)):
                    price = listed.times(offer.nodes)
                terms = self._terms(price)
            provider.publish(terms)
            tried = group.grow(provider.cloud) if offer.spot else json.loads(made["tried"])
        self._wishes.grant(terms)
        provider.note(launched=str(int(time.time())))
        return [Attempt(*each) for each in tried]

    def _undo(self, error: CloudtrainError) -> None:
        """Nothing is stored yet, so nothing is worth keeping."""
        try:
            self._provider.remove()
        except CloudtrainError as failure:
            raise CloudtrainError(f"{error}\nThe clean-up failed too. {failure}") from error
        self._provider.state.forget_machine()

    def _terms(self, price: Price | None) -> Terms:
        basis = Terms(stop_command=boot.STOP_COMMAND, currency=Cloud(self.first.region).currency)
        return self._wishes.terms(replace(basis, price=price and price.amount), restart=True)

    def _no_room(self) -> CloudtrainError:
        return CloudtrainError(
            "AWS had no machine to give, and nothing is rented. Mend a cause below, try later, "
            f"or add `regions` or choose another `gpu`.\n{describe(self._failover.failures)}"
        )


def _priced(found: list[Offer]) -> list[Offer]:
    """A budget can't be kept on the others."""
    return [replace(o, places=[p for p in o.places if p in o.prices]) for o in found if o.prices]


def _dearest(choices: list[tuple[Offer, str]]) -> Price | None:
    known = [offer.prices_of(kind) for offer, kind in choices]
    return max(prices[-1] for prices in known) if all(known) else None


def _hourly(price: Price | None) -> str:
    if price is None:
        return "an unknown price"
    dated = "" if price.is_current else f" by the prices of {price.date}"
    return f"{money_text(price.amount, price.currency)} an hour{dated}"
