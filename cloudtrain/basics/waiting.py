"""Waiting for something, never for ever."""

import time
from collections.abc import Iterator

from cloudtrain.errors import UnreachableError

# For what the user ends, such as a tunnel.
A_YEAR = 365 * 86400


def attempts(seconds: float, giving_up: str) -> Iterator[None]:
    """Loop over this until the thing is there; past the deadline it raises."""
    deadline, pause = time.monotonic() + seconds, 0.1
    while True:
        yield
        if time.monotonic() > deadline:
            raise UnreachableError(giving_up)
        time.sleep(pause)
        pause = min(pause * 1.5, 3)
