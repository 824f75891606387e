"""Guessing what a misspelt word was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else all of them."""
    spelled = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), spelled)
    swapped = [choice for choice in close if sorted(choice) == sorted(word.lower())]
    if close:
        return f"Did you mean `{spelled[(swapped or close)[0]]}`?"
    return f"Choose from: {', '.join(spelled.values())}."
