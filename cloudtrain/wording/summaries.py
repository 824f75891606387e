"""Results in words."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from cloudtrain.basics.words import count_text, duration_text, size_text, wrapped
from cloudtrain.records.results import CheckpointInfo, Evaluation, Export, Fetched, Listed, Status
from cloudtrain.records.runs import Run
from cloudtrain.spending import costs
from cloudtrain.wording import outlook

if TYPE_CHECKING:
    from cloudtrain.dataset import Dataset


def outcome(run: Run) -> str:
    """To follow "The job"."""
    what = {
        "running": "has been running for",
        "succeeded": "succeeded after",
        "failed": f"failed with exit code {run.exit_code} after"
        if run.exit_code
        else "failed after",
        "stopped": f"was stopped at its {run.limit} limit after"
        if run.limit
        else "was stopped after",
        "interrupted": "was interrupted after",
    }[run.state]
    if run.ended is None and run.state != "running":
        text = what.removesuffix(" after")
    else:
        text = f"{what} {duration_text((run.ended or time.time()) - run.started)}"
    if run.step != run.saved_step:
        text += f", at step {run.step}"
    return text if run.saved_step is None else f"{text}; step {run.saved_step} is saved"


def status(status: Status) -> str:
    machine, run, spend = status.machine, status.run, status.spend
    rows = [("Machine", machine.state + (f": {machine.name}" if machine.name else ""))]
    if spend and spend.ended_by:
        rows.append(("", f"{costs.ending(spend.ended_by)}. {spend.cause or ''}".strip()))
    if detail := machine.detail or (machine.state == "none" and "`cloudtrain up` gets one."):
        rows.append(("", detail))
    if run is None:
        rows.append(("Job", "none yet"))
    else:
        stale = " (as last seen)" if machine.state == "unreachable" else ""
        # The step has a line of its own, if the agent has seen one.
        seen = status.progress and status.progress.step is not None
        job = outcome(replace(run, step=run.saved_step) if seen else run)
        rows += [("Job", job + stale), ("", run.command)]
        rows += [("", run.cause)] if run.cause else []
        rows += [("", count_text(run.interruptions, "spot interruption"))] * bool(run.interruptions)
    if run and status.progress:
        currency = spend.currency if spend else None
        rows += outlook.rows(status.progress, currency, running=run.state == "running")
    if spend and (spend.price_per_hour or machine.provider == "aws"):
        rows.append(("Spent", costs.so_far(spend)))
    if spend and (limits := costs.limits(spend)):
        rows.append(("Limits", limits))
    if spend and spend.seconds_left is not None:
        rows.append(("", f"the {spend.next_limit} runs out in {duration_text(spend.seconds_left)}"))
    rows += [("Warning", warning) for warning in status.warnings]
    return "\n".join(wrapped(text, f"{head:9}") for head, text in rows)


def machines(found: list[Listed]) -> str:
    def block(each: Listed) -> str:
        folder = each.project or "not on this computer; use `fetch --id` and `down --id`"
        rest = status(Status(each.machine, each.run, each.spend))
        return f"Id       {each.id}\nFolder   {folder}\n{rest}"

    return "\n\n".join(map(block, found)) or "No machines."


def fetched(result: Fetched) -> str:
    if not result.files:
        return f"Nothing new; the results are in {result.outputs}."
    what = f"{count_text(result.files, 'file')} ({size_text(result.size)})"
    return f"Fetched {what} into {result.outputs}."


def detached(bill: str | None) -> str:
    text = (
        "Detached; the job goes on. `cloudtrain logs --follow` shows it, `cloudtrain stop` stops "
        "it, and `cloudtrain down` brings the results home."
    )
    return f"{text}\n{bill}" if bill else text


def evaluation(result: Evaluation) -> str:
    width = max(map(len, result.metrics))
    rows = [f"{name:{width}}  {v:.3f}" for name, v in result.metrics.items()]
    return "\n".join([f"Step {result.step}", *rows])


def export(result: Export) -> str:
    lines = [f"Exported step {result.step} to {result.folder}"]
    if result.detections is not None:
        lines.append(f"{count_text(len(result.detections), 'object')} found; see detections.png")
        lines += [f"  {each['label']}  {each['score']:.0%}" for each in result.detections]
    return "\n".join(lines)


def dataset(result: "Dataset") -> str:
    splits = (("Training", result.train), ("Validation", result.val))
    return "\n".join(
        [
            *(
                f"{name:11} {count_text(n.images, 'photo')}, {n.boxes:,} boxes"
                for name, n in splits
            ),
            f"Classes     {', '.join(result.labels)} (num_classes: {max(result.labels.values())})",
            *(f"Wrote       {file}" for file in result.files),
        ]
    )


def checkpoints(found: list[CheckpointInfo]) -> str:
    if not found:
        return "No checkpoints yet. For a format that cloudtrain doesn't know, set `checkpoints`."
    rows = [("STEP", "SIZE", "COPIES", "STATE", "PATH")]
    for each in found:
        remark = each.cause or ("" if each.resumable else "a result, not resumed from")
        step = "-" if each.step is None else str(each.step)
        path = f"{each.path} ({remark})" if remark else each.path
        rows.append((step, size_text(each.size), ", ".join(each.copies), each.state, path))
    return table(rows)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
