"""Starting a run: choose the checkpoint, then hand over to a supervisor that outlives us."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent import environment, safeguard, shelter
from cloudtrain.agent.journal import RunFolder
from cloudtrain.agent.nodes import awaited
from cloudtrain.agent.nodes.team import Team
from cloudtrain.agent.place import Place
from cloudtrain.basics import encoding
from cloudtrain.basics.commandline import with_checkpoint
from cloudtrain.basics.files import write_atomically
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.errors import CloudtrainError
from cloudtrain.records import outputs
from cloudtrain.records.needs import Needs
from cloudtrain.records.notes import Notes
from cloudtrain.records.runs import Run


@dataclass
class Job:
    id: str
    command: str
    env: dict[str, str]
    secrets: dict[str, str]  # never written to a disk
    resume: bool
    resume_args: list[str]
    files: dict[str, str]  # texts to write into the work folder first
    notes: Notes
    needs: Needs | None = None  # for a spot machine's replacement
    gpus: int = 0
    team: Team | None = None  # on several nodes
    version: int = 1


def launch(place: Place, job: Job) -> tuple[Run, list[str]]:
    """The new run, and what the user should know about its start. Needs the machine's lock."""
    if previous := RunFolder.latest(place):
        if (before := previous.current()).state == "running":
            raise CloudtrainError("A job is running already. Stop it with `cloudtrain stop`.")
        shelter.take_down(place)
        safeguard.settle(place, before)
    folder = RunFolder(place, job.id)
    folder.folder.mkdir(parents=True)
    run = Run(job.id, job.command, "running", time.time())
    notes = get_ready(place, run, job)
    hand_over(folder, run, job, "supervise")
    return run, notes


def get_ready(place: Place, run: Run, job: Job) -> list[str]:
    place.output_dir.mkdir(parents=True, exist_ok=True)
    environment.remember(place, job.env)
    write_files(place, job.files)
    safeguard.settle(place, run)  # after a reboot, the same run has a protected copy already
    run.resumed_from = run.first_step = None
    notes = _resume(place, run) if job.resume else []
    run.command = command(place, run, job)
    awaited.clear(place.home)
    shelter.build(place)
    return notes


def command(place: Place, run: Run, job: Job) -> str:
    if not run.resumed_from:
        return job.command
    return with_checkpoint(job.command, job.resume_args, str(place.output_dir / run.resumed_from))


def write_files(place: Place, texts: dict[str, str]) -> None:
    for path, text in texts.items():
        write_atomically(place.work / path, text.encode())


def hand_over(folder: RunFolder, run: Run, job: Job, verb: str) -> None:
    with folder.log.file(max(folder.log.starts(), default=0)).open("ab") as log:
        supervisor = subprocess.Popen(
            folder.place.command(verb),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=os.sep,
            start_new_session=True,
        )
    assert supervisor.stdin
    with supervisor.stdin:
        folder.begin(run, supervisor.pid)
        supervisor.stdin.write(encoding.pack(job))


def receive() -> Job | None:
    """The job arrives on stdin, secrets and all, and only once the run has its record."""
    order = sys.stdin.buffer.read()
    return encoding.convert(encoding.unpack(order), Job) if order else None


def _resume(place: Place, run: Run) -> list[str]:
    found = place.survey(writing=False)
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
                f"No checkpoint of a known format in {place.outputs}: the job starts from the "
                "beginning, unless it resumes by itself. The `checkpoints` key names other formats."
            ]
        return ["Nothing is saved yet, so the job starts from the beginning."]

    notes = []
    # A trainer that looks for the newest checkpoint by itself must not find a broken one.
    for checkpoint in broken:
        outputs.set_aside(place.output_dir, run.id, checkpoint.files, place.output_dir)
        notes.append(f"Set aside {checkpoint.path}: {checkpoint.problem}.")
    checkpoints.point_to(place.output_dir, chosen)
    _make_latest(place, chosen, found)
    safeguard.protect(place, run, chosen)
    run.resumed_from = chosen.path
    run.step = run.saved_step = run.first_step = chosen.step
    step = (
        " (it has no step, so make sure that the job loads it)"
        if chosen.step is None
        else f" (step {chosen.step})"
    )
    step += "" if chosen.verified else ", which is unverified"
    return [*notes, f"Resuming from {place.outputs}/{chosen.path}{step}."]


def _make_latest(place: Place, chosen: Checkpoint, found: list[Checkpoint]) -> None:
    """For a trainer that goes by dates, which a copy may have shuffled."""

    def paths(checkpoint: Checkpoint) -> list[Path]:
        names = {checkpoint.path, *checkpoint.files}
        return [path for name in names if (path := place.output_dir / name).exists()]

    others = (p for each in found if each.resumable and each is not chosen for p in paths(each))
    latest = max((path.stat().st_mtime for path in others), default=0)
    for path in paths(chosen):
        if path.stat().st_mtime <= latest:
            os.utime(path, (latest + 2, latest + 2))
