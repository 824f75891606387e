"""Turns a checkpoint into a model for an app, and tries that model on a photo."""

from __future__ import annotations

import contextlib
import io
import shutil
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from . import android, checkpoints, metadata, picture, pipeline, tflite_model
from .compatibility import is_tf1
from .errors import UserError


def export(config_path: Path, prefix: Path, form: str, output: Path, image: Path | None) -> None:
    # Exporting is slow, so look for mistakes first.
    config = pipeline.read(config_path)
    if form == "tflite":
        _refuse_unless_convertible(config)
    labels = pipeline.labels(config)
    step = checkpoints.step(prefix)
    photo = picture.read(image) if image else None

    print(f"Exporting step {step}, which can take a few minutes")
    output.mkdir(parents=True, exist_ok=True)
    write = _write_tflite if form == "tflite" else _write_saved_model
    try:
        with tempfile.TemporaryDirectory() as scratch:  # noqa: SIM117 (Python 3.7)
            with contextlib.redirect_stdout(io.StringIO()):  # TensorFlow 1 prints a profile
                write(config, prefix, labels, Path(scratch), output)
    except AssertionError as error:
        raise checkpoints.misfit(prefix) from error
    (output / "labels.txt").write_text("".join(f"{name}\n" for name in labels), encoding="utf-8")

    if photo:
        run = tflite_model.detect if form == "tflite" else _detect_with_saved_model
        picture.report(photo, run(output, photo), labels, output)


def _backend() -> ModuleType:
    if is_tf1():
        from . import tf1

        return tf1
    from . import tf2_export

    return tf2_export


def _write_saved_model(
    config: Any, prefix: Path, labels: list[str], scratch: Path, output: Path
) -> None:
    _backend().write_saved_model(config, prefix, scratch)
    # The API also leaves a checkpoint there, which would be taken for one to resume from.
    for name in ("saved_model", "frozen_inference_graph.pb"):
        if (scratch / name).exists():
            shutil.move(str(scratch / name), str(output / name))


def _detect_with_saved_model(folder: Path, photo: Any) -> picture.Found:
    found = _backend().run_saved_model(folder / "saved_model", np.asarray(photo)[np.newaxis])
    count = int(found["num_detections"][0])
    boxes, classes, scores = (
        found[f"detection_{name}"][0][:count] for name in ("boxes", "classes", "scores")
    )
    return picture.Found(boxes, classes - 1, scores)


def _refuse_unless_convertible(config: Any) -> None:
    kind = config.model.WhichOneof("model")
    if kind not in (("ssd",) if is_tf1() else ("ssd", "center_net")):
        raise UserError(
            f"A {kind} model can't become TFLite. "
            "Export it with `--format saved-model`, or train an SSD for the phone."
        )
    if not pipeline.model(config).image_resizer.HasField("fixed_shape_resizer"):
        raise UserError(
            "TFLite needs images of one size. "
            "Use a `fixed_shape_resizer` in the pipeline config, or `--format saved-model`."
        )


def _write_tflite(
    config: Any, prefix: Path, labels: list[str], scratch: Path, output: Path
) -> None:
    from tensorflow.lite.python.convert import ConverterError

    try:
        model = _backend().convert(config, prefix, scratch)
    except ConverterError as error:
        raise UserError(
            f"This model can't become TFLite:\n{str(error).strip()[-600:]}\n"
            "Export it with `--format saved-model`."
        ) from error
    description = tflite_model.describe(model, config, _backend().to_array)
    described = metadata.add(model, description, labels)
    (output / "model.tflite").write_bytes(described or model)
    android.write_guide({**description, "metadata": bool(described)}, output)
