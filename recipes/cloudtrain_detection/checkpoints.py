"""Finds the checkpoint to resume from, and reads its step."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from .compatibility import is_tf1
from .errors import UserError, cause

KEPT = 7
TF1_STEP, TF2_STEP = "global_step", "step/.ATTRIBUTES/VARIABLE_VALUE"


def step(prefix: Path) -> int:
    """0 for a checkpoint that holds weights alone."""
    if not Path(f"{prefix}.index").is_file():
        raise UserError(f"There is no checkpoint at {prefix}. Name one without its `.index`.")
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        if reader.has_tensor("_CHECKPOINTABLE_OBJECT_GRAPH") == is_tf1():
            version, stack = (2, "object-detection") if is_tf1() else (1, "object-detection-tf1")
            raise UserError(f"{prefix} is from TensorFlow {version}. Use `stack: {stack}`.")
        name = TF1_STEP if is_tf1() else TF2_STEP
        return int(reader.get_tensor(name)) if reader.has_tensor(name) else 0
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise UserError(
            f"The checkpoint {prefix} is damaged: {cause(error)}\n"
            "Move its files away to use an older one."
        ) from error


def to_resume(model_dir: Path) -> Path | None:
    """The `checkpoint` file isn't asked: with another machine's paths in it, it finds nothing."""
    verified = os.environ.get("CLOUDTRAIN_CHECKPOINT")
    if verified:
        return Path(verified)
    found = [index.with_suffix("") for index in model_dir.glob("*ckpt-*.index")]
    return max(found, key=step, default=None)


def point_to(prefix: Path, folder: Path) -> None:
    """Make `prefix` what TensorFlow takes for the latest checkpoint in `folder`."""
    state = tf.train.get_checkpoint_state(str(folder))
    if state and Path(state.model_checkpoint_path).resolve() == prefix.resolve():
        return
    inside = prefix.parent.resolve() == folder.resolve()
    name = json.dumps(prefix.name if inside else str(prefix.resolve()), ensure_ascii=False)
    (folder / "checkpoint").write_text(f"model_checkpoint_path: {name}\n", encoding="utf-8")


def confirm(status: Any, prefix: Path) -> None:
    """TensorFlow 2 leaves the weights that a checkpoint lacks random, and says nothing."""
    try:
        status.assert_existing_objects_matched()
    except AssertionError as error:
        raise misfit(prefix) from error


def misfit(prefix: Path | str) -> UserError:
    return UserError(
        f"The checkpoint {prefix} doesn't fit the model in the pipeline config. "
        "Use the config that it was trained with."
    )
