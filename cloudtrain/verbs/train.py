"""Starting the job: afresh, from a checkpoint, or for the first time."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cloudtrain import checkpoints, outputs
from cloudtrain.agent.launch import Job
from cloudtrain.agent.service import Situation
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.link import Link
from cloudtrain.local_files import local_checkpoints, local_tree
from cloudtrain.runs import Run
from cloudtrain.verbs.software import Software, fingerprint
from cloudtrain.verbs.upload import upload_outputs, upload_project


@dataclass
class Planned:
    command: str
    files: dict[str, str] = field(default_factory=dict)  # to write on the machine first
    notes: list[str] = field(default_factory=list)


def plan_job(root: Path, config: Config, args: Sequence[str]) -> Planned:
    command = f"{config.run} {shlex.join(args)}".strip()
    if config.stack_spec.row.detection:
        from cloudtrain.detection import prepare

        if pipeline := prepare(root, command, outputs=config.outputs, provided=config.data):
            return Planned(pipeline.command, pipeline.files, pipeline.notes)
    return Planned(command)


def bring_up_to_date(link: Link, config: Config, there: Situation) -> None:
    if there.has_environment and link.machine.prepared == fingerprint(link.state.root, config):
        upload_project(link, config)
    else:
        # On a borrowed local host no job will run, so nothing needs the framework's check.
        Software(link, config).prepare(check=link.machine is link.state.record.machine)


def start(link: Link, config: Config, *, resume: bool, fresh: bool, args: Sequence[str]) -> Run:
    state, machine, run_id = link.state, link.machine, outputs.new_id()
    planned = plan_job(state.root, config, args)
    there = link.agent.situation()
    if there.run and there.run.state == "running":
        raise CloudtrainError(
            "A job is running already. Watch it with `cloudtrain logs --follow`, "
            "or stop it with `cloudtrain stop`."
        )
    here = [] if link.provider.in_place or fresh else local_checkpoints(state)
    if not (resume or fresh) and (saved := [*there.checkpoints, *here]):
        newest = checkpoints.newest(there.checkpoints) or checkpoints.newest(here) or saved[0]
        raise UsageError(
            f"There are checkpoints already ({config.outputs}/{newest.path}). Add --resume to "
            "carry on, or --fresh to start over; that sets the old outputs aside."
        )

    machine.touched = run_id
    state.save()
    bring_up_to_date(link, config, there)
    if fresh:
        _set_outputs_aside(link, run_id)
    elif resume and not link.provider.in_place:
        upload_outputs(link, here, there.checkpoints)

    if planned.files:
        link.agent.write_files(planned.files)
    job = Job(run_id, planned.command, config.env, resume, link.provider.bucket_address())
    run, notes = link.agent.start(job)
    state.saw(run)
    for note in [*planned.notes, *notes]:
        link.console.say(note)
    return run


def _set_outputs_aside(link: Link, label: str) -> None:
    tree = local_tree(link.state)
    # Under one name on both sides, so that what both had is not fetched again.
    moved = outputs.clear(tree.root / tree.outputs, label) | link.agent.clear_outputs(label)
    for path in list(tree.index.synced):
        tree.index.forget(path)
    tree.index.save()
    if moved:
        link.console.say(f"The old outputs are in {tree.outputs}/{outputs.SET_ASIDE}/{label}.")
