"""Reads what a TFLite detector takes and gives, and runs it by that description alone."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from object_detection.builders import model_builder
from PIL import Image

from . import picture, pipeline
from .errors import UserError

MAX_DETECTIONS = 25
OUTPUTS = ("boxes", "classes", "scores", "count")  # as the post-processing operation gives them


def input_shape(config: Any) -> list[int]:
    size = pipeline.model(config).image_resizer.fixed_shape_resizer
    return [1, size.height, size.width, 1 if size.convert_to_grayscale else 3]


def describe(model: bytes, config: Any, to_array: Callable[[Any], Any]) -> dict[str, Any]:
    interpreter = _interpreter(model)
    image = interpreter.get_input_details()[0]
    mean, std = _normalisation(config, to_array)
    return {
        "input": {
            "shape": image["shape"].tolist(),
            "type": np.dtype(image["dtype"]).name,
            "mean": mean,
            "std": std,
        },
        "outputs": [
            {"name": _role(output["name"]), "shape": output["shape"].tolist(), "type": "float32"}
            for output in _outputs_after_a_run(interpreter)
        ],
        "labels": "labels.txt",
    }


def detect(folder: Path, photo: Any) -> picture.Found:
    description = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    wanted = description["input"]
    _, height, width, channels = wanted["shape"]
    small = photo.convert("L" if channels == 1 else "RGB").resize(
        (width, height), Image.Resampling.BILINEAR
    )
    pixels = (np.asarray(small).reshape(wanted["shape"]) - np.array(wanted["mean"])) / wanted["std"]

    interpreter = _interpreter((folder / "model.tflite").read_bytes())
    outputs = _outputs_after_a_run(interpreter, pixels)
    found = {
        output["name"]: interpreter.get_tensor(outputs[number]["index"])[0]
        for number, output in enumerate(description["outputs"])
    }
    return picture.Found(*(found[name][: int(found["count"])] for name in OUTPUTS[:3]))


def _interpreter(model: bytes) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it is moving to another package
        interpreter = tf.lite.Interpreter(model_content=model)
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        raise UserError(
            f"TFLite can't run this model: {error}\nExport it with `--format saved-model`."
        ) from error
    return interpreter


def _outputs_after_a_run(interpreter: Any, pixels: Any = 0) -> Any:
    """Some shapes are unknown until then."""
    image = interpreter.get_input_details()[0]
    interpreter.set_tensor(image["index"], np.full(image["shape"], pixels, image["dtype"]))
    interpreter.invoke()
    return interpreter.get_output_details()


def _role(name: str) -> str:
    """The converter shuffles the outputs, but each one's name keeps its place in the graph."""
    operation, _, port = name.partition(":")
    # TensorFlow 2's exporter returns them in reverse.
    order = OUTPUTS if operation == "TFLite_Detection_PostProcess" else OUTPUTS[::-1]
    return order[int(port or 0)]


def _normalisation(config: Any, to_array: Callable[[Any], Any]) -> tuple[list[float], list[float]]:
    """Each feature extractor has its own, so measure it on a black and a white image."""
    shape = input_shape(config)
    if not config.model.HasField("ssd"):  # CenterNet's is inside the exported model
        return [0.0] * shape[3], [1.0] * shape[3]
    model = model_builder.build(config.model, is_training=False)
    black, white = (
        to_array(model.preprocess(tf.fill([*shape[:3], 3], level))[0])[0, 0, 0].astype(float)
        for level in (0.0, 255.0)
    )
    std = 255 / (white - black)
    return (-black * std).round(3).tolist(), std.round(3).tolist()
