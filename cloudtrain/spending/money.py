"""Amounts of money, as people type and read them."""

import math
import re

_CURRENCIES = {"$": "USD", "usd": "USD", "¥": "CNY", "￥": "CNY", "元": "CNY", "cny": "CNY"}
_CURRENCIES |= {"rmb": "CNY", "€": "EUR", "eur": "EUR", "£": "GBP", "gbp": "GBP"}
_SIGNS = {"USD": "$", "CNY": "¥", "EUR": "€", "GBP": "£"}
_AMOUNT = re.compile(
    r"([^\d.]*?) *(\d{1,9}(?:\.\d+)?|\.\d+) *([^\d/]*?) *(?:/ *(?:h|hr|hour|小?时))?"
)


def parse_money(text: str) -> tuple[float, str | None]:
    """The amount, and its currency if it names one. Raises ValueError."""
    match = _AMOUNT.fullmatch(text.strip().lower())
    sign = match[1] + match[3] if match else ""
    if not match or (sign and sign not in _CURRENCIES) or not float(match[2]):
        raise ValueError("expected an amount above zero with no comma, such as 20 or 2.50.")
    return float(match[2]), _CURRENCIES.get(sign)


def money_text(amount: float | None, currency: str | None) -> str:
    if amount is None:
        return "unknown"
    figure = f"{amount:,.3f}".removesuffix("0") if amount < 1 else f"{amount:,.2f}"
    if 0 < amount < 0.01:
        # Two digits that count: a GPU's thousand steps cost a fraction of a cent.
        figure = f"{amount:.{1 - math.floor(math.log10(amount))}f}"
    return _SIGNS.get(currency or "", "") + figure
