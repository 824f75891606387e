"""The record of one run of the job."""

from dataclasses import dataclass
from typing import Literal

VERSION = 1
# How long a job gets to save between SIGTERM and SIGKILL.
STOP_SECONDS = 60

RunState = Literal["running", "succeeded", "failed", "stopped", "interrupted"]


@dataclass
class Run:
    id: str
    command: str
    state: RunState
    started: float  # seconds since 1970, by the machine's clock
    ended: float | None = None
    exit_code: int | None = None
    step: int | None = None  # the greater of the logged and the saved one
    saved_step: int | None = None  # of the newest complete checkpoint
    resumed_from: str | None = None  # a checkpoint, relative to outputs
    first_step: int | None = None  # that checkpoint's
    limit: str | None = None  # the one that stopped it
    cause: str | None = None  # on several nodes: which failed first, and how
    gathered: bool = False  # and whether the first node has all that the others wrote
    interruptions: int = 0  # how often a new spot machine has taken it over
    log_joint: int = 0  # where the latest of them took up the log
    version: int = VERSION
