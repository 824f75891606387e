"""The report's tables: runs, checkpoints, how to reproduce it, and the log's end."""

import re
import time
from collections.abc import Iterator

from cloudtrain.basics.bars import BarThinner
from cloudtrain.basics.words import count_text, duration_text, size_text
from cloudtrain.checkpoints import Checkpoint, newest
from cloudtrain.report.history import Stage
from cloudtrain.report.markup import Html, joined, table, tag
from cloudtrain.spending.money import money_text

_MOST_ROWS = 200
_MOST_VARIANTS = 10
_LOG_LINES, _LOG_BYTES = 20, 1 << 16
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f]")


def date_text(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))


def badge(stage: Stage) -> Html:
    run = stage.run
    reason = f", exit code {run.exit_code}" if run.state == "failed" and run.exit_code else ""
    reason = f" at the {run.limit} limit" if run.limit else reason
    return tag(f"span.badge.{run.state}", run.state + reason)


def runs(stages: list[Stage]) -> Iterator[Html]:
    headings = ["Run", "Started (UTC)", "Outcome", "Steps", "Time", "Machine", "Per hour", "Cost"]
    rows = [[str(number), *_run_row(stage)] for number, stage in enumerate(stages, 1)]
    yield table(headings, rows[-_MOST_ROWS:])
    yield tag(
        "p.note",
        f"These are the last {_MOST_ROWS}. " * (len(rows) > _MOST_ROWS),
        "A run's cost is its duration times its machine's price. "
        "Set-up, idle time, storage and traffic come on top.",
    )


def _run_row(stage: Stage) -> list[str]:
    run, notes = stage.run, stage.notes
    outcome: list[str] = [badge(stage)]
    if run.interruptions:
        outcome.append(tag("small", count_text(run.interruptions, "spot interruption")))
    first = (run.first_step if run.resumed_from else 0) if not run.interruptions else None
    start = "" if first is None else f"{first:,} "
    gpus = ", ".join(f"{notes.gpus.count(gpu)} x {gpu}" for gpu in dict.fromkeys(notes.gpus))
    return [
        date_text(run.started),
        joined(outcome),
        "unknown" if run.step is None else f"{start}to {run.step:,}",
        duration_text(stage.seconds),
        joined([notes.machine or "unknown", tag("small", gpus)]),
        money_text(notes.price_per_hour, notes.currency),
        money_text(stage.cost, notes.currency),
    ]


def checkpoints(saved: list[Checkpoint]) -> Iterator[Html]:
    def condition(each: Checkpoint) -> str:
        if each.problem:
            return tag("span.bad", each.problem)
        role = ", resumes from here" if each is latest else "" if each.resumable else ", a result"
        return each.state + role

    latest = newest(saved)
    rows = (
        [
            tag("code", each.path),
            "unknown" if each.step is None else f"{each.step:,}",
            size_text(each.size),
            condition(each),
        ]
        for each in saved[:_MOST_ROWS]
    )
    yield table(["On this computer", "Step", "Size", "State"], rows)
    if len(saved) > _MOST_ROWS:
        yield tag("p.note", f"`cloudtrain checkpoints` lists all {len(saved):,}.")


def reproduction(stages: list[Stage]) -> Iterator[Html]:
    """Whatever changed between runs is given for each."""
    facts = {
        "Command": [stage.run.command for stage in stages],
        "Git commit": [
            (stage.notes.commit or "unknown") + " with uncommitted changes" * stage.notes.edited
            for stage in stages
        ],
        "Stack": [stage.notes.stack or "unknown" for stage in stages],
        "Python": [stage.notes.python or "unknown" for stage in stages],
    }
    entries = []
    for name, values in facts.items():
        shown = (tag("div", tag("code", value[:5000]), when) for value, when in _variants(values))
        entries += [tag("dt", name), tag("dd", *shown)]
    lists = (
        tag(
            "details",
            tag("summary", count_text(len(text.split()), "package"), when),
            tag("pre", text),
        )
        for text, when in _variants(["\n".join(stage.notes.packages) for stage in stages])
        if text
    )
    yield tag("dl.card", *entries, tag("dt", "Versions"), tag("dd", joined(lists) or "unknown"))


def _variants(values: list[str]) -> Iterator[tuple[str, str]]:
    starts = [at for at, value in enumerate(values) if not at or value != values[at - 1]]
    for at in starts[-_MOST_VARIANTS:]:
        yield values[at], tag("small", f"from run {at + 1}") if len(starts) > 1 else ""


def log_end(stage: Stage) -> Iterator[Html]:
    data, bars = stage.log.read(max(0, stage.log.size() - _LOG_BYTES)).data, BarThinner()
    text = _UNPRINTABLE.sub("", bars.feed(data.decode(errors="replace")) + bars.flush())
    if lines := text.splitlines()[-_LOG_LINES:]:
        yield tag("pre.card", "\n".join(line[:500] for line in lines))
