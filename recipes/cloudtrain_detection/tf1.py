"""Training, evaluation and export on TensorFlow 1, through the API's Estimator."""

from __future__ import annotations

import argparse
import logging
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from object_detection import export_tflite_ssd_graph_lib, exporter, model_hparams, model_lib

from . import checkpoints, devices, pipeline, stopping
from .errors import UserError
from .tflite_model import MAX_DETECTIONS, input_shape


class StopOnSignal(tf.train.SessionRunHook):  # type: ignore[misc]
    """The Estimator saves whenever its loop ends."""

    def __init__(self) -> None:
        self.stop = threading.Event()

    def after_create_session(self, session: Any, coord: Any) -> None:
        stopping.take_note(self.stop)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self.stop.is_set():
            run_context.request_stop()


def train(config: Any, args: argparse.Namespace, resume: Path | None) -> int:
    """Returns the step that was saved last. The Estimator finds `resume` by itself."""
    print(f"Building the model on {devices.describe_tf1()}, which can take a few minutes")
    if not config.eval_input_reader:  # the API wants one even to train
        config.eval_input_reader.add().CopyFrom(config.train_input_reader)
    if resume:
        config.train_config.ClearField("fine_tune_checkpoint")
    settings = tf.estimator.RunConfig(
        model_dir=str(args.model_dir),
        save_checkpoints_secs=args.checkpoint_every_secs,
        keep_checkpoint_max=checkpoints.KEPT,
    )
    parts = _estimator(config, settings)
    logging.getLogger("tensorflow").setLevel(logging.INFO)
    try:
        parts["estimator"].train(
            parts["train_input_fn"], [StopOnSignal()], max_steps=config.train_config.num_steps
        )
    except tf.train.NanLossDuringTrainingError as error:
        raise UserError("The loss is no longer a number. Lower the learning rate.") from error
    return checkpoints.step(Path(parts["estimator"].latest_checkpoint()))


def evaluate(config: Any, prefix: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        parts = _estimator(config, tf.estimator.RunConfig(model_dir=scratch))
        data = parts["eval_input_fns"][0]
        return dict(parts["estimator"].evaluate(data, checkpoint_path=str(prefix)))


def _estimator(config: Any, settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        path = pipeline.write(config, Path(scratch))
        # Without these, as model_main calls it, the API ignores `fine_tune_checkpoint`.
        hparams = model_hparams.create_hparams()
        return model_lib.create_estimator_and_inputs(settings, hparams, str(path))


def write_saved_model(config: Any, prefix: Path, folder: Path) -> None:
    exporter.export_inference_graph("image_tensor", config, str(prefix), str(folder))


def run_saved_model(folder: Path, batch: Any) -> dict[str, Any]:
    with tf.Session(graph=tf.Graph()) as session:
        graph = tf.saved_model.load(session, ["serve"], str(folder))
        signature = graph.signature_def["serving_default"]
        outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
        return dict(session.run(outputs, {signature.inputs["inputs"].name: batch}))


def convert(config: Any, prefix: Path, scratch: Path) -> bytes:
    export_tflite_ssd_graph_lib.export_tflite_graph(
        config, str(prefix), str(scratch), True, MAX_DETECTIONS, max_classes_per_detection=1
    )
    image = "normalized_input_image_tensor"
    outputs = [f"TFLite_Detection_PostProcess{end}" for end in ("", ":1", ":2", ":3")]
    converter = tf.lite.TFLiteConverter.from_frozen_graph(
        str(scratch / "tflite_graph.pb"), [image], outputs, {image: input_shape(config)}
    )
    converter.allow_custom_ops = True  # the post-processing, which every TFLite runtime has
    # The converter is a program, which TensorFlow looks for on PATH.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return bytes(converter.convert())


def to_array(tensor: Any) -> Any:
    with tf.Session() as session:
        return session.run(tensor)
