"""The report as a whole."""

import time
from collections.abc import Iterator
from importlib.resources import files
from string import Template

from cloudtrain import __version__
from cloudtrain.basics.words import count_text, duration_text
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.report import sections
from cloudtrain.report.axes import value_text
from cloudtrain.report.chart import ordered
from cloudtrain.report.curves import Plots
from cloudtrain.report.figures import figures, mean_gpu_use
from cloudtrain.report.history import Stage
from cloudtrain.report.markup import Html, joined, tag
from cloudtrain.report.sources import main_loss
from cloudtrain.spending.money import money_text

SIGNATURE = '<meta name="generator" content="cloudtrain'


def page(name: str, stages: list[Stage], plots: Plots, saved: list[Checkpoint]) -> str:
    made = f"Reported on {sections.date_text(time.time())} UTC by cloudtrain {__version__}"
    body = [
        tag("header", tag("h1", name), *map(sections.badge, stages[-1:]), tag("span.note", made)),
        tag("div.tiles", *_tiles(stages, plots)),
        *figures(stages, plots),
    ]
    parts = {
        "Runs": [*sections.runs(stages)] if stages else [],
        "Checkpoints": [*sections.checkpoints(saved)] if saved else [],
        "To reproduce it": [*sections.reproduction(stages)] if stages else [],
        "End of the log": [*sections.log_end(stages[-1])] if stages else [],
    }
    body += [tag("section", tag("h2", title), *part) for title, part in parts.items() if part]
    frame = (files("cloudtrain.templates") / "report.html").read_text(encoding="utf-8")
    return Template(frame).substitute(title=joined([name]), body=joined(body))


def _tiles(stages: list[Stage], plots: Plots) -> Iterator[Html]:
    plot = main_loss(plots)
    curve = ordered(plot)[0][1] if plot else None
    values = [point[1] for point in curve.points] if curve else []
    steps = [stage.run.step for stage in stages if stage.run.step is not None]
    if not steps and plot and curve and plot.unit == "step":
        steps = [int(point[0]) for point in curve.points]
    seconds, use = sum(stage.seconds for stage in stages), mean_gpu_use(stages)
    runs = count_text(len(stages), "run") if stages else ""
    yield _tile("Step", f"{steps[-1]:,}" if steps else None, runs)
    yield _tile(
        "Loss",
        value_text(curve.last) if curve else None,
        f"lowest {value_text(min(values))}" if values else "",
    )
    yield _tile("Time", duration_text(seconds) if stages else None, "of all runs together")
    yield _tile("Cost", *_cost(stages))
    yield _tile("GPU use", *((None, "none measured") if use is None else (f"{use:.0f}%", "mean")))


def _tile(name: str, value: str | None, note: str) -> Html:
    figure = tag("strong", value) if value else tag("strong.unknown", "unknown")
    return tag("div.card", tag("h3", name), figure, tag("small", note))


def _cost(stages: list[Stage]) -> tuple[str | None, str]:
    sums: dict[str | None, float] = {}
    for stage in stages:
        if (cost := stage.cost) is not None:
            sums[stage.notes.currency] = sums.get(stage.notes.currency, 0) + cost
    if not sums:
        return None, "no price was known"
    total = " + ".join(money_text(amount, currency) for currency, amount in sums.items())
    if unknown := sum(stage.cost is None for stage in stages):
        return total, f"and {count_text(unknown, 'run')} of unknown cost"
    return total, "duration times price"
