"""Prices, limits and spend in words."""

import time
from typing import TYPE_CHECKING

from cloudtrain.basics.words import duration_text, size_text
from cloudtrain.records.results import Down, Spend
from cloudtrain.spending.money import money_text

if TYPE_CHECKING:
    from cloudtrain.spending.limits import Terms


def ending(outcome: str) -> str:
    return {
        "halt": "`down` has told it to stop",
        "notice": "AWS has taken the spot machine back",
        "failed boot": "A new spot machine could not be set up",
    }.get(outcome, f"It has reached its {outcome} limit")


def stopping(terms: "Terms") -> str:
    """To follow "it stops itself"."""
    moments = [
        terms.idle and f"after {duration_text(terms.idle)} of idleness",
        terms.budget and f"at {money_text(terms.budget, terms.currency)}",
        terms.deadline and f"by {time.strftime('%Y-%m-%d %H:%M', time.localtime(terms.deadline))}",
    ]
    return " or ".join(each for each in moments if isinstance(each, str)) or "at its limits"


def limits(spend: Spend) -> str:
    named = {
        "budget": spend.budget and money_text(spend.budget, spend.currency),
        "time": spend.time and duration_text(spend.time),
        "idle": spend.idle and duration_text(spend.idle),
    }
    return ", ".join(f"{name} {value}" for name, value in named.items() if value)


def so_far(spend: Spend) -> str:
    spent, price = (money_text(x, spend.currency) for x in (spend.spent, spend.price_per_hour))
    return f"{spent}, at {price} an hour" if spend.price_per_hour else "unknown, as is its price"


def allowance(spend: Spend, *, spot: bool = False, stops_machine: bool = True) -> str:
    """The limits, and the most that they allow."""
    price, currency = spend.price_per_hour, spend.currency
    if not (named := limits(spend)):
        return "No limit is set."
    text = f"Limits: {named}."
    if not stops_machine:
        return f"{text} They stop only the job."
    if spend.seconds_left is None:
        return text
    if not price:
        return f"{text} With no price known, the most that they allow is unknown too."
    seconds = spend.time if spend.time and not spend.spent else spend.seconds_left
    most = (spend.spent or 0) + seconds * price / 3600
    most = spend.budget if spend.budget and spend.next_limit == "budget" else most
    moves = ", if the spot price stays" if spot and spend.next_limit == "time" else ""
    return (
        f"{text} At {money_text(price, currency)} an hour, they allow at most "
        f"{money_text(most, currency)} in all{moves}."
    )


def total(result: Down, *, rented: bool) -> str | None:
    def about(amount: float | None) -> str:
        return (
            "an unknown amount"
            if amount is None
            else f"about {money_text(amount, result.currency)}"
        )

    if result.spent is None and not rented:
        return None
    text = f"Its running time cost {about(result.spent)}."
    if rented and result.size:
        text += f" This download of {size_text(result.size)} costs {about(result.download_cost)}."
    return text
