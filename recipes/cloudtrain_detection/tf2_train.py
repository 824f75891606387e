"""The TensorFlow 2 training loop, around the API's own training step.

The API's loop runs 100 steps at a time, and saves neither on a signal nor at the end.
"""

from __future__ import annotations

import argparse
import logging
import math
import pprint
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import tensorflow as tf
from object_detection import inputs, model_lib_v2
from object_detection.builders import model_builder, optimizer_builder
from object_detection.utils import config_util, variables_helper

from . import checkpoints, devices, stopping
from .errors import UserError, cause

LOG_EVERY = 100
log = logging.getLogger("tensorflow")


def train(config: Any, args: argparse.Namespace, resume: Path | None) -> int:
    """Returns the step that was saved last."""
    strategy = devices.strategy(args.num_workers, config.train_config.batch_size)
    print(f"Building the model on {devices.describe(strategy)}, which can take a few minutes")
    with tempfile.TemporaryDirectory() as scratch:
        # Every worker must take part in a save, but only the chief's is kept.
        chief = args.num_workers == 1 or strategy.extended.should_checkpoint
        folder = args.model_dir if chief else Path(scratch)
        if args.num_workers > 1:
            _refuse_different_starts(strategy, checkpoints.step(resume) if resume else 0)
        with strategy.scope():
            trainer = Trainer(config, strategy, args.record_summaries)
        with tf.summary.create_file_writer(str(folder / "train")).as_default():
            return _loop(trainer, args, resume, folder)


def _refuse_different_starts(strategy: Any, step: int) -> None:
    """Or each machine would keep weights of its own."""
    mine = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([step], tf.float64)
    )
    steps = sorted({int(each) for each in strategy.gather(mine, axis=0).numpy()})
    if len(steps) > 1:
        raise UserError(
            f"The machines would start from different steps, {steps}. "
            "Give each the same checkpoint, as `cloudtrain train --resume` does."
        )


class Trainer:
    def __init__(self, config: Any, strategy: Any, summaries: bool) -> None:
        self.config, self.strategy, self.summaries = config, strategy, summaries
        self.settings = config.train_config
        self.model = model_builder.build(config.model, is_training=True, add_summaries=summaries)
        self.data = strategy.distribute_datasets_from_function(self._dataset)
        first_replica = tf.VariableAggregation.ONLY_FIRST_REPLICA
        self.step = tf.Variable(0, trainable=False, dtype=tf.int64, aggregation=first_replica)
        self.optimizer, (self.rate,) = optimizer_builder.build(self.settings.optimizer, self.step)
        if self.settings.optimizer.use_moving_average:
            unpad = self.settings.unpad_groundtruth_tensors
            model_lib_v2._ensure_model_is_built(self.model, self.data, unpad)
            self.optimizer.shadow_copy(self.model)
        # The stock trainer's layout, so that either can carry on from the other.
        self.state = tf.train.Checkpoint(step=self.step, model=self.model, optimizer=self.optimizer)
        self.advance = tf.function(self._advance)
        self.add_up = tf.function(self._add_up)

    def load_pretrained(self, model_dir: Path) -> None:
        settings, prefix = self.settings, self.settings.fine_tune_checkpoint
        checkpoints.step(Path(tf.train.latest_checkpoint(prefix) or prefix))
        config_util.update_fine_tune_checkpoint_type(settings)
        kind = settings.fine_tune_checkpoint_type
        try:
            variables_helper.ensure_checkpoint_supported(prefix, kind, str(model_dir))
            model_lib_v2.load_fine_tune_checkpoint(
                self.model,
                prefix,
                kind,
                settings.fine_tune_checkpoint_version,
                settings.run_fine_tune_checkpoint_dummy_computation,
                self.data,
                settings.unpad_groundtruth_tensors,
            )
        except RuntimeError as error:
            raise UserError(f"Can't fine-tune from {prefix}: {cause(error)}") from error
        except AssertionError as error:
            raise UserError(
                f'{prefix} doesn\'t fit this model as a "{kind}" checkpoint. Start from the '
                'config that came with it, with `fine_tune_checkpoint_type: "detection"`.'
            ) from error
        print(f"Fine-tuning from {prefix}")

    def on_any_worker(self, *wishes: bool) -> list[bool]:
        """Signals and clocks differ between workers, which must save and stop together."""
        return [bool(count) for count in self.add_up(tf.constant(wishes, tf.float32)).numpy()]

    def _add_up(self, values: Any) -> Any:
        return self.strategy.reduce("SUM", self.strategy.run(tf.identity, (values,)), axis=None)

    def _dataset(self, context: Any) -> Any:
        reader, model = self.config.train_input_reader, self.config.model
        files = tf.io.gfile.glob(list(reader.tf_record_input_reader.input_path))
        if 0 < len(files) < context.num_input_pipelines:
            # The API deals out whole files, which would leave a machine with none.
            if not reader.shuffle:
                raise UserError(
                    "There are fewer training files than machines, and every machine would read "
                    "the same batches. Take `shuffle: false` out of `train_input_reader`."
                )
            context = tf.distribute.InputContext(num_replicas_in_sync=context.num_replicas_in_sync)
        return inputs.train_input(
            self.settings, reader, model, model=self.model, input_context=context
        ).repeat()

    def _advance(self, batches: Any) -> Any:
        with tf.summary.record_if(lambda: self.step % LOG_EVERY == 0):
            losses = self.strategy.run(self._learn, args=next(batches))
        return {name: self.strategy.reduce("SUM", loss, axis=None) for name, loss in losses.items()}

    def _learn(self, features: Any, labels: Any) -> Any:
        if self.summaries:
            # Scaled to [0, 1], whatever the model's normalisation.
            images = features["image"][:3] - tf.reduce_min(features["image"][:3])
            tf.summary.image("train_input_images", images / tf.reduce_max(images), self.step)
        losses = model_lib_v2.eager_train_step(
            self.model,
            features,
            labels,
            self.settings.unpad_groundtruth_tensors,
            self.optimizer,
            # Not the variable: the model would keep it, and fine-tuning would then restore it.
            training_step=tf.identity(self.step),
            add_regularization_loss=self.settings.add_regularization_loss,
            clip_gradients_value=max(self.settings.gradient_clipping_by_norm, 0),
            num_replicas=self.strategy.num_replicas_in_sync,
        )
        self.step.assign_add(1)
        return losses


def _loop(trainer: Trainer, args: argparse.Namespace, resume: Path | None, folder: Path) -> int:
    with trainer.strategy.scope():
        restored = resume and trainer.state.restore(str(resume)).expect_partial()
        if not resume and trainer.settings.fine_tune_checkpoint:
            trainer.load_pretrained(args.model_dir)
        manager = tf.train.CheckpointManager(trainer.state, str(folder), checkpoints.KEPT)
        batches = iter(trainer.data)
        losses = trainer.advance(batches)  # slow: it builds the graph and makes the weights
    if resume:
        checkpoints.confirm(restored, resume)

    stop = threading.Event()
    stopping.take_note(stop)
    if folder == args.model_dir:  # the other workers' figures are the same
        log.setLevel(logging.INFO)
    step = logged = int(trainer.step.numpy())
    saved_at = logged_at = time.monotonic()
    while True:
        stopped, due = stop.is_set(), time.monotonic() - saved_at >= args.checkpoint_every_secs
        if args.num_workers > 1:
            stopped, due = trainer.on_any_worker(stopped, due)
        ending = stopped or step >= trainer.settings.num_steps
        saving = ending or due or step % args.checkpoint_every_n == 0
        if saving or step % LOG_EVERY == 0:
            _refuse_divergence(losses, step)
        if saving:
            manager.save(checkpoint_number=step)
            saved_at = time.monotonic()
        if ending or step % LOG_EVERY == 0:
            _report(trainer, losses, step, (time.monotonic() - logged_at) / max(step - logged, 1))
            logged, logged_at = step, time.monotonic()
        if ending:
            return step
        losses = trainer.advance(batches)
        step += 1


def _refuse_divergence(losses: dict[str, Any], step: int) -> None:
    """Or ruined checkpoints would push out the good ones."""
    if not math.isfinite(float(losses["Loss/total_loss"])):
        raise UserError(
            f"The loss is no longer a number at step {step}, which was not saved. "
            "Lower the learning rate, and check the data for boxes with no area."
        )


def _report(trainer: Trainer, losses: dict[str, Any], step: int, seconds: float) -> None:
    rate = trainer.rate() if callable(trainer.rate) else trainer.rate
    figures = {name: float(f"{float(value):.6g}") for name, value in losses.items()}
    figures["learning_rate"] = float(f"{float(rate):.6g}")
    log.info("Step %d per-step time %.3fs", step, seconds)
    log.info(pprint.pformat(figures, width=40))
    for name, value in {**figures, "steps_per_sec": 1 / max(seconds, 1e-6)}.items():
        tf.summary.scalar(name, value, step)
