"""Results in words."""

import time
from typing import TYPE_CHECKING

from cloudtrain.console import count_text, duration_text, size_text
from cloudtrain.results import CheckpointInfo, Evaluation, Export, Fetched, Status
from cloudtrain.runs import Run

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
        "stopped": "was stopped after",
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
    machine, run = status.machine, status.run
    lines = [f"Machine  {machine.state}" + (f": {machine.name}" if machine.name else "")]
    if detail := machine.detail or (machine.state == "none" and "`cloudtrain up` gets one."):
        lines.append(f"         {detail}")
    if run is None:
        return "\n".join([*lines, "Job      none yet"])
    stale = " (as last seen)" if machine.state == "unreachable" else ""
    return "\n".join([*lines, f"Job      {outcome(run)}{stale}", f"         {run.command}"])


def fetched(result: Fetched) -> str:
    if not result.files:
        return f"Nothing new; the results are in {result.outputs}."
    what = f"{count_text(result.files, 'file')} ({size_text(result.bytes)})"
    return f"Fetched {what} into {result.outputs}."


def detached(bill: str | None) -> str:
    text = (
        "Detached; the job goes on. `cloudtrain logs --follow` shows it, `cloudtrain stop` stops "
        "it, and `cloudtrain down` brings the results home."
    )
    return f"{text}\n{bill}" if bill else text


def evaluation(result: Evaluation) -> str:
    width = max(map(len, result.metrics))
    # COCO gives -1 for a size of box that the photos don't have.
    rows = [f"{name:{width}}  {v:.3f}" for name, v in result.metrics.items() if v >= 0]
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
        remark = each.reason or ("" if each.resumable else "a result, not resumed from")
        step = "-" if each.step is None else str(each.step)
        path = f"{each.path} ({remark})" if remark else each.path
        rows.append((step, size_text(each.size), ", ".join(each.copies), each.state, path))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
