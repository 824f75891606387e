"""After how much use a machine of one's own has cost less than renting."""

import re
from dataclasses import dataclass, replace

from cloudtrain.errors import UsageError
from cloudtrain.spending.money import money_text, parse_money
from cloudtrain.spending.quantities import from_flag, parse_number

AROUND_THE_CLOCK = 365 * 24 / 12
# Assumptions, which are shown with every result: a desktop with one large GPU, at home.
_WATTS = 450
_PER_KWH = {"USD": 0.17, "CNY": 0.6}


@dataclass
class Owning:
    price: float
    currency: str
    watts: float
    price_per_kwh: float
    hours_per_month: float
    # Against one rented machine. None if its price is unknown, or in another currency.
    pays_off: bool | None = None
    after_hours: float | None = None
    after_months: float | None = None

    @property
    def running_cost(self) -> float:
        """Of an hour."""
        return self.watts / 1000 * self.price_per_kwh

    def against(self, rent: float | None, currency: str) -> "Owning":
        if rent is None or currency != self.currency:
            return self
        if (saved := round(rent - self.running_cost, 9)) <= 0:
            return replace(self, pays_off=False)
        hours = self.price / saved
        months = hours / self.hours_per_month
        return replace(self, pays_off=True, after_hours=hours, after_months=months)

    @property
    def assumptions(self) -> str:
        price, kwh = (money_text(x, self.currency) for x in (self.price, self.price_per_kwh))
        use = f"{self.hours_per_month:g} hours a month"
        use = "around the clock" if self.hours_per_month == AROUND_THE_CLOCK else use
        return (
            f"HOURS and MONTHS: the use after which a machine bought for {price} has cost less, "
            f"if it is as fast, runs {use} (--hours) and draws {self.watts:g} W (--watts) at "
            f"{kwh} a kWh (--electricity)."
        )


def parse_owning(
    buy: str | float,
    watts: str | float | None,
    electricity: str | float | None,
    hours: float | None,
    currencies: list[str],
) -> Owning:
    """An amount with no sign is in the first of `currencies`, those that the rents are in."""
    price, named = from_flag("--buy", parse_money, re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", str(buy)))
    if (currency := named or currencies[0]) not in currencies:
        raise _other_currency("--buy", currency, currencies[0])
    per_kwh = _PER_KWH[currency]
    if electricity is not None:
        text = re.sub(r"(?i) */ *kwh *$", "", str(electricity))
        free = re.fullmatch(r"[$¥]?0(\.0*)?", text)
        per_kwh, named = (0.0, None) if free else from_flag("--electricity", parse_money, text)
        if named and named != currency:
            raise _other_currency("--electricity", named, currency)
    draw = _WATTS if watts is None else from_flag("--watts", parse_number, watts)
    return Owning(price, currency, draw, per_kwh, min(hours or AROUND_THE_CLOCK, AROUND_THE_CLOCK))


def _other_currency(flag: str, given: str, needed: str) -> UsageError:
    return UsageError(f"{flag} is in {given}, but the prices are in {needed}. Give it in {needed}.")
