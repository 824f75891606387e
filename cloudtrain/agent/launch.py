"""Starting a run: choose the checkpoint, then hand over to a supervisor that outlives us."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

from cloudtrain import checkpoints, outputs
from cloudtrain.agent import environment
from cloudtrain.agent.journal import RunFolder, exclusive
from cloudtrain.agent.place import Place
from cloudtrain.errors import CloudtrainError
from cloudtrain.runs import Run


@dataclass
class Job:
    id: str
    command: str
    env: dict[str, str]
    resume: bool
    bucket: tuple[str, str] | None  # name and region


def launch(place: Place, job: Job) -> tuple[Run, list[str]]:
    """The new run, and what the user should know about its start."""
    folder = RunFolder(place, job.id)
    folder.folder.mkdir(parents=True)
    with exclusive(place.home / "launch.lock"):
        if (previous := RunFolder.latest(place)) and previous.current().state == "running":
            raise CloudtrainError("A job is running already. Stop it with `cloudtrain stop`.")
        place.output_dir.mkdir(parents=True, exist_ok=True)
        environment.remember(place, job.env)
        run = Run(job.id, job.command, "running", time.time())
        notes = _resume(place, run) if job.resume else []
        arguments = [str(place.home), str(place.work), place.outputs, job.id, *(job.bucket or ())]
        # This interpreter, its options and the agent's folder, without our own arguments.
        agent = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
        with folder.log.open("ab") as log:
            supervisor = subprocess.Popen(
                [*agent, "supervise", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=os.sep,
                start_new_session=True,
            )
        # The supervisor waits for the end of its input, so no job ever runs without a record.
        assert supervisor.stdin
        with supervisor.stdin:
            folder.begin(run, supervisor.pid)
    return run, notes


def _resume(place: Place, run: Run) -> list[str]:
    found = place.survey()
    chosen = checkpoints.newest(found)
    broken = [checkpoint for checkpoint in found if checkpoint.problem and checkpoint.resumable]
    if chosen is None:
        if broken:
            causes = "; ".join(f"{c.path}: {c.problem}" for c in broken[:3])
            raise CloudtrainError(
                f"No checkpoint can be resumed from ({causes}). Put a good one under "
                f"{place.outputs}, or start over with `cloudtrain train --fresh`."
            )
        if outputs.contents(place.output_dir):
            return [
                f"No TensorFlow or Keras checkpoint in {place.outputs}: the job starts from the "
                "beginning, unless it resumes from the files there by itself."
            ]
        return ["Nothing is saved yet, so the job starts from the beginning."]

    notes = []
    # A trainer that looks for the newest checkpoint by itself must not find a broken one.
    for checkpoint in broken:
        outputs.set_aside(place.output_dir, run.id, checkpoint.files, place.output_dir)
        notes.append(f"Set aside {checkpoint.path}: {checkpoint.problem}.")
    checkpoints.point_to(place.output_dir, chosen)
    run.resumed_from = chosen.path
    run.step = run.saved_step = chosen.step
    step = "" if chosen.step is None else f" (step {chosen.step})"
    return [*notes, f"Resuming from {place.outputs}/{chosen.path}{step}."]
