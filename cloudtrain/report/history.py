"""The runs that make up this training, and what befell them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from cloudtrain.basics import encoding
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError
from cloudtrain.records import notes, outputs, runs
from cloudtrain.records.lineage import Lineage
from cloudtrain.records.logs import LogFiles
from cloudtrain.records.notes import Notes
from cloudtrain.records.runs import Run

T = TypeVar("T")
MarkKind = Literal["resumed", "takeover", "interrupted"]


@dataclass
class Stage:
    run: Run
    notes: Notes
    log: LogFiles

    @property
    def seconds(self) -> float:
        """Of a run that is not over, up to its last sign of life."""
        signs = [self.run.started, *(time for time, _ in self.notes.gpu_use)]
        with contextlib.suppress(OSError):
            signs.append(self.log.file(max(self.log.starts(), default=0)).stat().st_mtime)
        return max(0.0, (self.run.ended or max(signs)) - self.run.started)

    @property
    def cost(self) -> float | None:
        price = self.notes.price_per_hour
        return None if price is None else price * self.seconds / 3600


@dataclass
class Mark:
    kind: MarkKind
    time: float
    step: int | None


def read_history(folder: Path, console: Console) -> list[Stage]:
    """Oldest first. `folder` is the outputs."""
    logs, stages = folder / outputs.LOGS, []
    for file in logs.glob("*.json"):
        if "." not in file.stem and (run := _load(file, Run, runs.VERSION, console)):
            noted = _load(logs / notes.file_name(file.stem), Notes, notes.VERSION, console)
            stages.append(Stage(run, noted or Notes(), LogFiles(logs, file.stem)))
    stages.sort(key=lambda stage: (_second(stage.run.id), stage.run.started))
    lineage = _load(folder / outputs.LINEAGE, Lineage, Lineage().version, console)
    return _since_fresh(stages, lineage.ids) if lineage and lineage.ids else stages


def _load(file: Path, kind: type[T], version: int, console: Console) -> T | None:
    try:
        return encoding.load_json_if_there(file, kind, version)
    except CloudtrainError as error:
        console.say(f"{error} The report does without it.")
        return None


def _second(run_id: str) -> str:
    return run_id.rpartition("-")[0]


def _since_fresh(stages: list[Stage], lineage: list[str]) -> list[Stage]:
    """A lineage is named after its first run."""
    for at, stage in enumerate(stages):
        if stage.run.id == lineage[-1]:
            # A training that began on this computer gets its lineage when it first moves.
            return stages if len(lineage) == 1 and stage.run.resumed_from else stages[at:]
    return [stage for stage in stages if _second(stage.run.id) >= _second(lineage[-1])]


def marks(stages: list[Stage]) -> Iterator[Mark]:
    saved = None
    for stage in stages:
        run = stage.run
        # After a takeover, the record tells only where the last machine resumed.
        if run.resumed_from and (saved is not None or not run.interruptions):
            yield Mark("resumed", run.started, saved if run.interruptions else run.first_step)
        yield from (Mark("takeover", time, step) for time, step in stage.notes.takeovers)
        if run.interruptions and not stage.notes.takeovers and run.first_step is not None:
            yield Mark("takeover", run.started, run.first_step)
        if run.state == "interrupted":
            yield Mark("interrupted", run.started + stage.seconds, run.step)
        saved = run.saved_step
