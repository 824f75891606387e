"""Gathering what the report shows, and putting it where it harms nothing."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from cloudtrain.client.local_files import local_checkpoints
from cloudtrain.config import load_config
from cloudtrain.console import Console
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.records import outputs
from cloudtrain.report.history import read_history
from cloudtrain.report.page import SIGNATURE, page
from cloudtrain.report.sources import read_plots
from cloudtrain.state import CONFIG_FILE, State


@dataclass
class Report:
    file: str
    runs: int
    charts: int
    checkpoints: int


def write_report(state: State, console: Console, out: Path | None) -> Report:
    folder = state.root / state.record.outputs
    file = out.expanduser().absolute() if out else folder / outputs.OWN / "report.html"
    if out and file.exists() and not _is_report(file):
        kind = "a folder" if file.is_dir() else "there already, and is not a report"
        raise UsageError(f"{file} is {kind}. Give --out the name of a new file.")
    with console.working("Reading the results", announce=False):
        stages = read_history(folder, console)
        plots = read_plots(folder, [stage.log for stage in stages])
        saved = local_checkpoints(state)
    if not (stages or plots.all or saved):
        raise CloudtrainError(
            f"There is nothing to report in {folder} yet. Start a run with `cloudtrain train`."
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(page(_name(state), stages, plots, saved).encode(errors="replace"))
    return Report(str(file), len(stages), len(plots.all), len(saved))


def _is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(1000)
    return not head or SIGNATURE.encode() in head


def _name(state: State) -> str:
    with contextlib.suppress(CloudtrainError, OSError):
        return load_config(state.root / CONFIG_FILE).name or state.root.name
    return state.root.name
