"""What a scalar's name says about it."""

import re
from functools import lru_cache
from typing import NamedTuple

_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|eval|evaluation|test|dev)(?![a-z])")
# Best first. Hugging Face's `train_loss` is the whole run's mean; TensorFlow 1 numbers its names.
_LOSSES = [
    re.compile(pattern)
    for pattern in (
        r"(.*/)?total_?loss",
        r"(.*/)?(batch_)?loss(_\d|_step)?",
        r"(.*/)?(train(ing)?[_ ]loss(_step)?|loss[/_ ]train(ing)?)",
        r"epoch_loss",
        r"(?!.*scale).*loss.*",
    )
]


class Rank(NamedTuple):
    """The least is the one to show."""

    held_out: bool
    vagueness: int


@lru_cache(maxsize=1024)
def loss_rank(folder: str, tag: str) -> Rank | None:
    """None for what is no loss. `folder` is the name of the one that holds the event file."""
    name = tag.lower()
    held_out = is_held_out(name) or bool(_HELD_OUT.match(folder.lower()))
    ranks = (Rank(held_out, at) for at, loss in enumerate(_LOSSES) if loss.fullmatch(name))
    return next(ranks, None)


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(name.lower()))


def counts_epochs(tag: str) -> bool:
    """Keras's callback files these under the epoch, from zero."""
    return tag.startswith("epoch_")
