"""Results in words."""

import time

from cloudtrain.console import count_text, duration_text, size_text
from cloudtrain.results import Fetched, Status
from cloudtrain.runs import Run


def outcome(run: Run) -> str:
    """To follow "The job"."""
    what = {
        "running": "has been running for",
        "succeeded": "succeeded after",
        "failed": f"failed with exit code {run.exit_code} after",
        "stopped": "was stopped after",
        "interrupted": "was interrupted after",
    }[run.state]
    if run.ended is None and run.state != "running":
        text = what.removesuffix(" after")
    else:
        text = f"{what} {duration_text((run.ended or time.time()) - run.started)}"
    return text if run.step is None else f"{text}; step {run.step} is saved"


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
