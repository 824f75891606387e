"""One chart as SVG. Its lines stretch with the page, and its text does not."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from cloudtrain.metrics.tags import is_held_out, loss_rank
from cloudtrain.report import axes
from cloudtrain.report.axes import Axis, tick_text, value_text
from cloudtrain.report.curves import Curve, Plot, Point, thinned
from cloudtrain.report.history import MarkKind
from cloudtrain.report.markup import Html, tag

_GRID = 999
_DOTS_UP_TO = 30
MARK_NAMES: dict[MarkKind, str] = {
    "resumed": "Resumed",
    "takeover": "Spot interruption",
    "interrupted": "Interrupted",
}
Placed = Sequence[tuple[MarkKind, float]]


def chart(plot: Plot, marks: Placed, columns: int, y: Axis | None = None, *, key: bool) -> Html:
    """`key` names the marks under it."""
    curves = ordered(plot)
    points = [point for _, curve in curves for point in curve.points]
    breaks = [curve.broke_at for _, curve in curves if curve.broke_at is not None]
    steps, values = [p[0] for p in points] + breaks, [p[1] for p in points] or [0]
    reach = [at for _, at in marks if at < 2 * max(steps)]  # any further counts something else
    x = axes.horizontal(min(steps), max(steps + reach), whole=y is None)
    y = y or axes.vertical(min(values), max(values), may_be_log=bool(loss_rank("", plot.title)))
    marks = [(kind, at) for kind, at in marks if x.low <= at <= x.high]
    lines = tag(
        "svg",
        tag("path.grid", d="".join(f"M0 {_down(y, tick)}H{_GRID}" for tick in y.ticks)),
        *_marks(marks, x),
        *(line for at, (_, c) in enumerate(curves) for line in _lines(c, at, x, y, columns)),
        viewBox=f"0 0 {_GRID} {_GRID}",
        preserveAspectRatio="none",
    )
    kinds = [kind for kind in MARK_NAMES if key and kind in dict(marks)]
    return tag(
        "figure.card",
        tag("figcaption", tag("h3", plot.title), *_legend(curves)),
        tag("svg.plot", lines, *_labels(x, y), role="img", **{"aria-label": plot.title}),
        tag(
            "footer",
            *(tag(f"span.key.{kind}", MARK_NAMES[kind]) for kind in kinds),
            *(tag("span.bad", f"Not a number at {plot.unit} {at:,.0f}") for at in breaks[:1]),
            tag("span.unit", "log scale · " * y.logarithmic + plot.unit),
        ),
    )


def ordered(plot: Plot) -> list[tuple[str, Curve]]:
    """Training first, and without the folders that all labels share."""
    if len(plot.curves) == 1:
        ((label, curve),) = plot.curves.items()
        name = label.rpartition("/")[2]
        return [(name if is_held_out(name) else "", curve)]
    levels = zip(*(label.split("/") for label in plot.curves), strict=False)
    shared = len([*takewhile(lambda names: len(set(names)) == 1, levels)])
    curves = [("/".join(label.split("/")[shared:]), curve) for label, curve in plot.curves.items()]
    curves = [(label or "train", curve) for label, curve in curves]
    return sorted(curves, key=lambda pair: ("train" not in pair[0], pair[0]))


def _legend(curves: list[tuple[str, Curve]]) -> Iterator[Html]:
    for at, (label, curve) in enumerate(curves):
        yield tag(f"span.key.c{at}", f"{label or 'last'} ", tag("b", value_text(curve.last)))


def _marks(marks: Placed, x: Axis) -> Iterator[Html]:
    for kind in MARK_NAMES:
        # Rounded, so that hundreds of them can't swell hundreds of charts.
        places = {round(x.share(at) * 100): _across(x, at) for each, at in marks if each == kind}
        if places:
            yield tag(f"path.mark.{kind}", d="".join(f"M{at} 0V{_GRID}" for at in places.values()))


def _lines(curve: Curve, colour: int, x: Axis, y: Axis, columns: int) -> Iterator[Html]:
    def spot(point: Point) -> str:
        return f"{_across(x, point[0])} {_down(y, point[1])}"

    stretches = [thinned(stretch, columns) for stretch in curve.stretches if stretch]
    line = "".join("M" + " ".join(map(spot, stretch)) for stretch in stretches)
    yield tag(f"path.line.c{colour}", d=line)
    points = curve.points
    dots = points if len(points) <= _DOTS_UP_TO else [s[0] for s in stretches if len(s) == 1]
    if dots:
        yield tag(f"path.dots.c{colour}", d="".join(f"M{spot(point)}h.01" for point in dots))


def _labels(x: Axis, y: Axis) -> Iterator[Html]:
    for tick in x.ticks:
        yield tag("text.x", tick_text(tick), x=f"{x.share(tick):.1%}", y="100%", dy=18)
    for tick in y.ticks:
        yield tag("text.y", tick_text(tick), x=-8, y=f"{1 - y.share(tick):.1%}", dy=4)


def _across(x: Axis, step: float) -> int:
    return round(x.share(step) * _GRID)


def _down(y: Axis, value: float) -> int:
    return round((1 - y.share(value)) * _GRID)
