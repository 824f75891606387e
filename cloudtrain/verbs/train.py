"""Starting the job: afresh, from a checkpoint, or for the first time."""

import contextlib
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.agent.launch import Job
from cloudtrain.agent.service import Situation
from cloudtrain.basics.commandline import with_arguments
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import local_checkpoints
from cloudtrain.config import Config
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.providers.wishes import Wishes
from cloudtrain.records import outputs
from cloudtrain.records.notes import Notes
from cloudtrain.records.runs import STOP_SECONDS, Run
from cloudtrain.verbs import limit
from cloudtrain.verbs.lineages import settle_lineage, start_lineage
from cloudtrain.verbs.nodes import meet
from cloudtrain.verbs.software import bring_up_to_date, needs
from cloudtrain.verbs.upload import Scan, upload_outputs


@dataclass
class Planned:
    command: str
    secrets: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)  # to write on the machine first
    notes: list[str] = field(default_factory=list)


def plan_job(root: Path, config: Config, args: Sequence[str]) -> Planned:
    command = with_arguments(config.run, args)
    if config.stack_spec.row.detection:
        from cloudtrain.detection import prepare

        if pipeline := prepare(
            root, command, outputs=config.outputs, provided=config.data, stack=config.stack
        ):
            return Planned(pipeline.command, config.read_secrets(), pipeline.files, pipeline.notes)
    return Planned(command, config.read_secrets())


def start(link: Link, config: Config, *, resume: bool, fresh: bool, args: Sequence[str]) -> Run:
    state, machine, run_id = link.state, link.machine, outputs.new_id()
    planned = plan_job(state.root, config, args)
    scan = Scan(link, config)
    there = link.lock(with_files=True)
    if there.is_busy:
        raise CloudtrainError(
            "A job is running already. Watch it with `cloudtrain logs --follow`, "
            "or stop it with `cloudtrain stop`."
        )
    situations = [there, *link.on_each(_clear_for_job, "Connecting to the machines", first=False)]
    scan.files()  # it writes the same index as what follows
    limit.arm(link, Wishes(machine, config), for_job=True)
    if link.provider.spot and there.run is None and link.agent.latest_run():
        # A new machine has only now taken over the bucket.
        there = situations[0] = link.agent.situation()
    if not (link.provider.in_place or fresh):
        there = settle_lineage(link, there, run_id)
    here = [] if link.provider.in_place or fresh else local_checkpoints(state)
    if not (resume or fresh) and (saved := [*there.checkpoints, *here]):
        newest = checkpoints.newest(there.checkpoints) or checkpoints.newest(here) or saved[0]
        raise UsageError(
            f"There are checkpoints already ({config.outputs}/{newest.path}). Add --resume to "
            "carry on, or --fresh to start over; that sets the old outputs aside."
        )

    machine.touched = run_id
    state.save()
    link.on_each(
        lambda node: bring_up_to_date(node, config, situations[node.machine.rank], scan),
        "Bringing the machines up to date",
    )
    if fresh:
        start_lineage(link, there, run_id)
    elif resume and not link.provider.in_place:
        upload_outputs(link, here, there.checkpoints)

    resume_args = shlex.split(config.resume_args or "")
    teams = meet(link)
    job = Job(
        run_id,
        planned.command,
        config.env,
        planned.secrets,
        resume,
        resume_args,
        planned.files,
        _notes(link, config),
        gpus=machine.gpus,
        team=teams[0],
    )
    if link.provider.spot:
        link.provider.provide_for_replacement(config, planned.secrets)
        job.needs = needs(state.root, config)
    run, notes = link.agent.start(job)
    state.saw(run)

    def join(node: Link) -> None:
        # The first node tells it what to resume from.
        own = node.machine
        node.agent.start(replace(job, resume=False, gpus=own.gpus, team=teams[own.rank]))

    try:
        link.on_each(join, "Starting the job", first=False)
    except CloudtrainError:
        state.saw(link.agent.stop(0))
        raise
    for note in [*planned.notes, *notes]:
        link.console.say(note)
    return run


def _clear_for_job(node: Link) -> Situation:
    """With no job on the first node, one on another is what is left of the last."""
    if (there := node.lock(with_files=True)).is_busy:
        node.agent.stop(STOP_SECONDS)
    return there


def _notes(link: Link, config: Config) -> Notes:
    terms = link.machine.terms
    notes = Notes(
        link.provider.summary,
        stack=config.stack,
        price_per_hour=terms.price,
        currency=terms.currency,
    )
    command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(
            command, cwd=link.state.root, stderr=subprocess.DEVNULL, timeout=10
        )
        notes.commit, dirty, _ = said.decode().strip().partition("-dirty")
        notes.edited = bool(dirty)
    return notes
