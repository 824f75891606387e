"""What is written down beside a run's record, for its report."""

from dataclasses import dataclass, field

VERSION = 1


@dataclass
class Notes:
    machine: str = ""
    commit: str | None = None  # git's, of the project folder
    edited: bool = False  # whether that folder differed from the commit
    stack: str = ""
    python: str | None = None
    packages: list[str] = field(default_factory=list)  # name==version
    gpus: list[str] = field(default_factory=list)
    price_per_hour: float | None = None
    currency: str | None = None
    gpu_use: list[tuple[float, float]] = field(default_factory=list)  # time and percent, thinned
    # The time and the step at which each new spot machine resumed.
    takeovers: list[tuple[float, int | None]] = field(default_factory=list)
    version: int = VERSION


def file_name(run_id: str) -> str:
    """Beside the run's record and log."""
    return f"{run_id}.notes.json"
