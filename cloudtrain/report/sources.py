"""Every scalar of a training: from its event files, else from its logs."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import count
from pathlib import Path

from cloudtrain.metrics.dialects import Logged
from cloudtrain.metrics.events import scalars
from cloudtrain.metrics.finding import is_event_file, walk
from cloudtrain.metrics.log_parser import LogParser
from cloudtrain.metrics.records import Records
from cloudtrain.metrics.tags import counts_epochs, loss_rank
from cloudtrain.records.logs import LogFiles
from cloudtrain.report.curves import Curve, Plot, Plots

# `val_loss` is drawn with `loss`, and `eval/loss` with `train/loss`.
_SPLIT = re.compile(r"(train(?=/)|val|validation|eval|test)[/_](.+)", re.S)
_SPLIT_LAST = re.compile(r"(.+)/(train|val|valid|validation|eval|test)", re.S)
_LONGEST_NAME = 120


def read_plots(folder: Path, logs: Iterable[LogFiles]) -> Plots:
    plots = Plots()
    files = sorted(Path(entry.path) for entry in walk(folder) if is_event_file(entry))
    for file in files:  # their names begin with the time
        # Some writers start a folder for each run, named after its time and its computer.
        place = re.sub(r"(^|/)[^/]*\d\d-?\d\d-?\d\d[^/]*", "", _relative(file.parent, folder))
        _read_events(file, place.strip("/"), plots)
    if not main_loss(plots):
        # So that a name which both sources hold is drawn once.
        known = {plot.title for plot in plots.all.values()}
        _read_logs(logs, plots, known)
    return plots


def main_loss(plots: Plots) -> Plot | None:
    ranked = [
        (rank, at, plot)
        for at, plot in enumerate(plots.all.values())
        if (rank := loss_rank("", plot.title))
    ]
    return min(ranked)[2] if ranked else None


def _relative(path: Path, folder: Path) -> str:
    return "/".join(path.relative_to(folder).parts)


def _chooser(plots: Plots, place: str) -> Callable[[str, str], Curve | None]:
    @lru_cache(maxsize=4096)
    def choose(tag: str, unit: str) -> Curve | None:
        title, split = tag[:_LONGEST_NAME], ""
        if match := _SPLIT.fullmatch(title):
            split, title = match.groups()
        elif match := _SPLIT_LAST.fullmatch(title):
            title, split = match.groups()
        label = "/".join(filter(None, [place[-_LONGEST_NAME:], split]))
        return plots.curve(title, unit, label, vital=bool(loss_rank("", title)))

    return choose


def _read_events(path: Path, place: str, plots: Plots) -> None:
    choose = _chooser(plots, place)
    with path.open("rb", buffering=0) as file:
        for event in Records().read(file, path.stat().st_size):
            for tag, step, time, value in scalars(event):
                epochs = counts_epochs(tag)
                if curve := choose(tag, "epoch" if epochs else "step"):
                    curve.add(step + epochs, value, time)


def _read_logs(logs: Iterable[LogFiles], plots: Plots, known: set[str]) -> None:
    choose, entries = _chooser(plots, ""), count(1)

    def record(name: str, step: int | None, value: float) -> None:
        if name not in known and (curve := choose(name, "entry" if step is None else "step")):
            curve.add(next(entries) if step is None else step, value)

    for log in logs:
        parser, offset = LogParser(Logged(record)), 0
        while (part := log.read(offset)).data:
            parser.feed(part.data)
            offset = part.offset
