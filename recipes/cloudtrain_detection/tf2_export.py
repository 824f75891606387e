"""Export on TensorFlow 2, through the API's own exporters."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from object_detection import export_tflite_graph_lib_tf2, exporter_lib_v2

from . import checkpoints
from .tflite_model import MAX_DETECTIONS


def write_saved_model(config: Any, prefix: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as pointer:  # the exporters take a folder's latest
        checkpoints.point_to(prefix, Path(pointer))
        exporter_lib_v2.export_inference_graph("image_tensor", config, pointer, str(folder))


def run_saved_model(folder: Path, batch: Any) -> dict[str, Any]:
    model = tf.saved_model.load(str(folder))
    found = model.signatures["serving_default"](tf.constant(batch))
    return {name: tensor.numpy() for name, tensor in found.items()}


def convert(config: Any, prefix: Path, scratch: Path) -> bytes:
    checkpoints.point_to(prefix, scratch)
    export_tflite_graph_lib_tf2.export_tflite_model(
        config, str(scratch), str(scratch), MAX_DETECTIONS, use_regular_nms=False
    )
    converter = tf.lite.TFLiteConverter.from_saved_model(str(scratch / "saved_model"))
    converter.allow_custom_ops = True  # the post-processing, which every TFLite runtime has
    return bytes(converter.convert())


def to_array(tensor: Any) -> Any:
    return tensor.numpy()
