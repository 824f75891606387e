"""Evaluating and exporting an object detector: on the project's machine, or else on this one."""

import json
from pathlib import Path

from cloudtrain import checkpoints
from cloudtrain.basics.spelling import nearest
from cloudtrain.checkpoints import Checkpoint
from cloudtrain.client.link import Link
from cloudtrain.client.local_files import local_checkpoints
from cloudtrain.config import Config
from cloudtrain.detection import prepare
from cloudtrain.errors import CloudtrainError, UsageError
from cloudtrain.recipes.detection import LAUNCHER
from cloudtrain.recipes.site import INSTALL_SECONDS
from cloudtrain.records import outputs
from cloudtrain.records.results import Evaluation, Export
from cloudtrain.transfer.harvest import ESSENTIALS
from cloudtrain.verbs.fetch import fetch, from_machine
from cloudtrain.verbs.software import bring_up_to_date
from cloudtrain.verbs.upload import Scan, upload_outputs

FORMATS = ("saved-model", "tflite")


def evaluate(link: Link, config: Config) -> Evaluation:
    checkpoint, arguments = _get_ready(link, config, for_export=False)
    result = f"{config.outputs}/evaluation-step-{checkpoint.step}.json"
    _launch(
        link, f"Evaluating step {checkpoint.step}", ["evaluate", *arguments, "--result", result]
    )
    found = json.loads((link.state.root / result).read_bytes())
    return Evaluation(found["step"], found["metrics"])


def export(link: Link, config: Config, form: str, image: Path | None) -> Export:
    if form not in FORMATS:
        raise UsageError(f"There is no format `{form}`. {nearest(form, FORMATS)}")
    if image and not image.is_file():
        raise UsageError(f"There is no file {image}. Name a JPEG or PNG photo.")
    checkpoint, arguments = _get_ready(link, config, for_export=True)
    inner = f"export/{form}-step-{checkpoint.step}"
    link.agent.set_aside(inner)
    arguments += ["--format", form, "--output", f"{config.outputs}/{inner}"]
    if image:
        copy = f"{link.provider.project_folder}/photo{image.suffix}"
        link.host.run(["dd", f"of={copy}"], stdin=image.read_bytes(), timeout=INSTALL_SECONDS)
        arguments += ["--image", copy]
    _launch(link, f"Exporting step {checkpoint.step}", ["export", *arguments])
    folder = link.state.root / config.outputs / inner
    found = json.loads((folder / "detections.json").read_bytes()) if image else None
    return Export(str(folder), form, checkpoint.step, found)


def _get_ready(link: Link, config: Config, *, for_export: bool) -> tuple[Checkpoint, list[str]]:
    """The newest checkpoint, and the launcher's arguments for it."""
    state, nothing = link.state, "There is no checkpoint yet. Run `cloudtrain train` first."
    pipeline = config.stack_spec.row.detection and prepare(
        state.root,
        config.run,
        outputs=config.outputs,
        provided=config.data,
        stack=config.stack,
        for_export=for_export,
    )
    if not pipeline:
        raise UsageError(
            "This works for the Object Detection API: it needs `stack: object-detection`, and "
            "--pipeline_config_path in `run`."
        )
    here = local_checkpoints(state)
    if link.machine is not state.record.machine:
        if not checkpoints.newest(here):
            raise CloudtrainError(nothing)
        link.machine.root = link.site.facts.root
    else:
        link.machine.touched = outputs.new_id()
        state.save()

    if for_export and link.machine is not state.record.machine:
        # An export needs no photos, so only what holds the label map is downloaded.
        needed = {p: s for p, s in config.data.items() if _holds_label_map(p, pipeline.files)}
        config = config.model_copy(update={"data": needed})
    there = link.lock()
    if not there.is_busy:
        bring_up_to_date(link, config, there, Scan(link, config))
        if not link.provider.in_place:
            upload_outputs(link, here, there.checkpoints)
    if not (checkpoint := checkpoints.newest(link.agent.situation().checkpoints)):
        raise CloudtrainError(nothing)
    link.agent.write_files(pipeline.files)
    prefix = f"{config.outputs}/{checkpoint.path}"
    return checkpoint, ["--pipeline_config_path", pipeline.path, "--checkpoint", prefix]


def _holds_label_map(place: str, files: dict[str, str]) -> bool:
    lines = (line for text in files.values() for line in text.splitlines())
    return any("label_map_path" in line and f'"{place}' in line for line in lines)


def _launch(link: Link, what: str, arguments: list[str]) -> None:
    run = link.agent.latest_run()
    # A running job needs all of its GPU's memory.
    on_cpu = ["env", "CUDA_VISIBLE_DEVICES="] if run and run.state == "running" else []
    with link.console.working(what):
        command = [*link.command("execute"), *on_cpu, "python", "-m", LAUNCHER, *arguments]
        result = link.host.run(command, timeout=INSTALL_SECONDS)
    if result.exit_code:
        raise CloudtrainError(f"{what} failed.{result.last_lines}")
    fetch(link, from_machine(link), ESSENTIALS)
