"""How far the training has come."""

from dataclasses import dataclass, field
from typing import ClassVar


@dataclass
class Reading:
    step: int | None = None
    loss: float | None = None  # None if not finite
    loss_is_nan: bool = False  # or infinite
    losses: list[float] = field(default_factory=list)  # a few, spread over the whole run
    seconds_per_step: float | None = None  # lately
    total_steps: int | None = None
    source: str | None = None  # "events", "table" or "log"
    unit: ClassVar[str] = "step"


class EpochReading(Reading):
    """Where Keras tells no more than the epoch, `step` and `seconds_per_step` count those."""

    unit = "epoch"
