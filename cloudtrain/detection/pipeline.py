"""Checking a pipeline.config on the laptop, and making the copy that the machine trains with."""

import contextlib
import os
import posixpath
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cloudtrain.detection import textformat
from cloudtrain.detection.adopt import stack_for, written_for_tf1
from cloudtrain.detection.command import Flag, find_flags, with_value
from cloudtrain.detection.paths import PathError, Places, is_within
from cloudtrain.detection.record_paths import plain_files
from cloudtrain.detection.review import Review
from cloudtrain.errors import UsageError, explained
from cloudtrain.records.outputs import OWN


@dataclass
class Pipeline:
    source: str  # the user's file; all paths are relative to the project folder
    files: dict[str, str]  # the text of each copy that the machine needs
    path: str  # the rewritten config, one of `files`
    command: str  # the run command, pointing at `path`
    notes: list[str]


def prepare(
    root: Path,
    command: str,
    *,
    outputs: str,
    provided: Collection[str] = (),
    stack: str = "",
    for_export: bool = False,
) -> Pipeline | None:
    """None if `command` names no config. `provided` are places that only the machine has."""
    flags = find_flags(command, outputs, "--pipeline_config_path")
    if not flags:
        return None
    with explained():
        source = _source(Places(root, outputs, provided, ""), flags[-1])
        text = textformat.read(root / source, source)
        config = textformat.parse(text, source)
        copies = f"{outputs}/{OWN}"
        places = Places(root, outputs, provided, posixpath.dirname(source))
        review = Review(config, source, places, copies)
        model_dir, mistakes = _model_dir(command, outputs)
        review.check_model()
        review.map_label_maps()
        review.map_records(required=not for_export)
        review.map_checkpoint(model_dir, required=not for_export)
        review.map_results(outputs)
    wrong_stack = _wrong_stack(source, written_for_tf1(config), stack)
    if mistakes := wrong_stack + review.mistakes + ([] if for_export else mistakes):
        raise UsageError("\n".join(mistakes))
    path = f"{copies}/pipeline.config"
    # A command may go on to evaluate or export with the same file.
    command = with_value(command, [flag for flag in flags if flag.value == flags[-1].value], path)
    files = {path: review.rewritten(text), **review.files}
    return Pipeline(source, files, path, command, review.notes)


def _wrong_stack(source: str, tf1: bool | None, stack: str) -> list[str]:
    # A stack with a source of its own is let through: that may hold models which we don't know.
    if tf1 is None or "@" in stack or stack.partition("==")[0].strip() != stack_for(tf1=not tf1):
        return []
    own, other = (1, 2) if tf1 else (2, 1)
    return [
        f"{source} is written for TensorFlow {own}, but `stack: {stack}` runs TensorFlow {other}. "
        f"Set `stack: {stack_for(tf1=tf1)}`, or start from a config for TensorFlow {other}."
    ]


def _source(places: Places, flag: Flag) -> str:
    where = f"The run command's {flag.name}"
    if flag.folder != ".":
        raise UsageError(
            f"{where} comes after `cd {flag.folder}`. Leave out the `cd`, and write the "
            "command's paths from the project folder."
        )
    if not flag.value or "$" in flag.value or flag.value.startswith("--"):
        raise UsageError(f"{where} names no file that can be checked. Write the file's path there.")
    path = flag.value.replace("\\", "/")
    for reading in places.direct(path):
        if places.is_provided(reading):
            raise UsageError(
                f"{where} {reading} exists only on the machine, where it can't be checked or "
                "edited. Put a copy of it in the project folder, and name that."
            )
        # The machine gets a copy, so this file itself need not be in the upload.
        with contextlib.suppress(OSError, ValueError):
            is_inside = not (os.path.isabs(reading) or is_within(reading, ".."))
            if is_inside and (places.root / reading).is_file():
                return reading
    try:
        return places.locate(path, plain_files, lambda file: file.lower().endswith(".config"))
    except PathError as error:
        raise UsageError(f"{where} {flag.value} {error}") from error


def _model_dir(command: str, outputs: str) -> tuple[str, list[str]]:
    """Where the trainer saves, and what is wrong with that."""
    flags = find_flags(command, outputs, "--model_dir", "--train_dir")
    if not flags:
        return outputs, []
    flag = flags[-1]
    folder = posixpath.normpath(flag.value)
    if is_within(folder, outputs) and "\\" not in folder:
        return folder, []
    return outputs, [
        f"The run command's {flag.name} {flag.value} is not a path within {outputs}/, so its "
        f"checkpoints would not be kept or resumed. Write {flag.name}={outputs}, or set `outputs` "
        "in cloudtrain.yaml to that folder, with / and from the project folder."
    ]
