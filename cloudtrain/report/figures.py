"""Which charts the report has, and where their marks go."""

from collections.abc import Iterator
from itertools import pairwise

from cloudtrain.report.axes import Axis, value_text
from cloudtrain.report.chart import Placed, chart, ordered
from cloudtrain.report.curves import COLUMNS, Curve, Plot, Plots
from cloudtrain.report.history import Mark, Stage, marks
from cloudtrain.report.markup import Html, table, tag
from cloudtrain.report.sources import main_loss

_POINTS = 250_000  # in all charts together, at 8 bytes each
_PERCENT = Axis(0, 100, [0, 25, 50, 75, 100])
_SHOWN = 8


def figures(stages: list[Stage], plots: Plots) -> Iterator[Html]:
    happened, loss = list(marks(stages)), main_loss(plots)
    if loss:
        yield tag("div.hero", chart(loss, _placed(happened, loss), COLUMNS, key=True))
    else:
        yield tag("p.card.note", "No loss was found in TensorBoard event files or in the log.")
    others = [plot for plot in plots.all.values() if plot is not loss]
    drawn = [plot for plot in others if _is_curve(plot)]
    stretches = sum(len(curve.stretches) for plot in drawn for curve in plot.curves.values())
    columns = max(1, min(COLUMNS // 2, _POINTS // (2 * stretches + 1)))
    charts = [*_gpu_use(stages, happened, key=not loss)]
    charts += [chart(plot, _placed(happened, plot), columns, key=not loss) for plot in drawn]
    if charts:
        yield tag("div.charts", *charts[:_SHOWN])
    if rest := charts[_SHOWN:]:
        yield tag("details", tag("summary", f"More charts ({len(rest)})"), tag("div.charts", *rest))
    if rows := [row for plot in others if not _is_curve(plot) for row in _rows(plot)]:
        yield tag("section", tag("h2", "Measured once"), table(["Name", "Value", "At"], rows))
    if plots.overflowed:
        yield tag("p.note", "Some series are left out. `cloudtrain tensorboard` shows them all.")


def _is_curve(plot: Plot) -> bool:
    return any(len(curve.points) != 1 for curve in plot.curves.values())


def _rows(plot: Plot) -> Iterator[list[str]]:
    for label, curve in ordered(plot):
        name = f"{plot.title} ({label})" if label else plot.title
        yield [name, tag("b", value_text(curve.last)), f"{plot.unit} {curve.points[0][0]:,.0f}"]


def _placed(happened: list[Mark], plot: Plot) -> Placed:
    """By its step, or else after the last point that was written before it."""
    placed, timed = [], [point for point in ordered(plot)[0][1].points if point[2]]
    for mark in happened:
        if plot.unit == "step" and mark.step is not None:
            placed.append((mark.kind, float(mark.step)))
        elif before := [point for point in timed if point[2] <= mark.time]:
            placed.append((mark.kind, max(before, key=lambda point: point[2])[0]))
    return placed


def _gpu_use(stages: list[Stage], happened: list[Mark], *, key: bool) -> Iterator[Html]:
    """Over the time spent training, without the pauses between runs."""

    def trained(time: float) -> float:
        return sum(min(max(time - start, 0), seconds) for start, seconds in spans) / size

    spans = [(stage.run.started, stage.seconds) for stage in stages]
    unit, size = ("hours", 3600) if sum(s for _, s in spans) > 7200 else ("minutes", 60)
    curve = Curve()
    for stage in stages:
        for time, percent in stage.notes.gpu_use:
            curve.add(trained(time), min(max(round(percent), 0), 100))
    if curve.points:
        plot = Plot("GPU use, %", f"{unit} of training", {"": curve})
        placed = [(mark.kind, trained(mark.time)) for mark in happened]
        yield chart(plot, placed, COLUMNS, _PERCENT, key=key)


def mean_gpu_use(stages: list[Stage]) -> float | None:
    """Weighted by time, since a long run's samples lie further apart."""
    spans = [
        (later[0] - earlier[0], later[1])
        for stage in stages
        for earlier, later in pairwise([(stage.run.started, 0.0), *stage.notes.gpu_use])
    ]
    seconds = sum(span for span, _ in spans)
    return sum(span * percent for span, percent in spans) / seconds if seconds > 0 else None
