"""What the verbs return. `--json` prints the same."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cloudtrain.records.runs import Run

MachineState = Literal["none", "starting", "ready", "stopped", "unreachable"]


@dataclass
class MachineStatus:
    state: MachineState
    provider: str | None = None
    name: str | None = None
    detail: str | None = None  # why it is in this state, and what to do


@dataclass
class Spend:
    """Of the machine's running time. None means unknown, or for a limit, not set."""

    price_per_hour: float | None
    currency: str | None
    spent: float | None
    budget: float | None
    time: int | None
    idle: int | None
    next_limit: str | None = None  # budget or time, whichever comes first
    seconds_left: int | None = None  # until then
    ended_by: str | None = None
    cause: str | None = None  # of a failed boot


@dataclass
class GpuUse:
    name: str
    percent: int | None
    memory_used: int | None  # bytes
    memory_total: int | None


@dataclass
class Progress:
    """None means unknown. Times are in seconds, and sizes in bytes."""

    step: int | None = None
    unit: str = "step"  # or epoch, where nothing finer is written
    total_steps: int | None = None
    loss: float | None = None
    loss_is_nan: bool = False
    losses: list[float] = field(default_factory=list)  # a few, spread over the run
    seconds_per_step: float | None = None
    seconds_left: float | None = None
    cost_to_end: float | None = None
    gpus: list[GpuUse] = field(default_factory=list)
    gpu_idle_seconds: float | None = None
    disk_free: int | None = None
    disk_full_in: float | None = None
    checkpoint_size: int | None = None
    checkpoint_age: float | None = None
    backup_age: float | None = None


@dataclass
class Status:
    machine: MachineStatus
    run: Run | None
    spend: Spend | None = None
    warnings: list[str] = field(default_factory=list)
    progress: Progress | None = None


@dataclass
class Listed:
    """A line of `status --all`."""

    id: str
    project: str | None  # its folder, if this computer has its record
    machine: MachineStatus
    run: Run | None
    spend: Spend | None


@dataclass
class Up:
    machine: MachineStatus
    changed: bool
    gpus: list[str]
    plan: list[str] | None = None  # of a dry run
    spend: Spend | None = None


@dataclass
class Fetched:
    outputs: str
    files: int = 0
    size: int = 0  # in bytes
    set_aside: list[str] = field(default_factory=list)  # local files that were in the way


@dataclass
class Down(Fetched):
    spent: float | None = None
    download_cost: float | None = None  # at most
    currency: str | None = None


@dataclass
class Log:
    run: Run
    offset: int  # where to carry on


@dataclass
class Evaluation:
    step: int
    metrics: dict[str, float]


@dataclass
class Export:
    folder: str
    format: str
    step: int | None
    detections: list[dict[str, Any]] | None  # with a photo: each one's label, score and box


@dataclass
class CheckpointInfo:
    path: str  # relative to outputs
    format: str
    step: int | None
    size: int
    state: str  # complete, unverified or broken
    cause: str | None  # of its being broken
    resumable: bool  # False for a final or best model
    copies: list[str] = field(default_factory=list)  # local, machine, bucket
