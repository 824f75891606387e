"""One pass over the evaluation data on TensorFlow 2."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from object_detection import inputs, model_lib_v2
from object_detection.builders import model_builder, optimizer_builder
from object_detection.utils import config_util

from . import checkpoints
from .errors import UserError


def evaluate(config: Any, prefix: Path) -> dict[str, Any]:
    model = model_builder.build(config.model, is_training=False)
    data = inputs.eval_input(config.eval_config, config.eval_input_reader[0], config.model, model)
    if next(iter(data), None) is None:
        raise UserError("The evaluation data is empty. Check `eval_input_reader`.")
    step = tf.Variable(checkpoints.step(prefix), dtype=tf.int64)
    restored = _restore(config, model, data, prefix, step)

    def batches() -> Iterator[Any]:
        for number, batch in enumerate(data):
            yield batch
            if number == 0:  # which made the weights
                checkpoints.confirm(restored, prefix)

    logging.getLogger("tensorflow").setLevel(logging.INFO)
    logging.getLogger("tensorflow").addFilter(_raise_swallowed_error)
    configs = config_util.create_configs_from_pipeline_proto(config)
    return dict(model_lib_v2.eager_eval_loop(model, configs, batches(), global_step=step))


def _restore(config: Any, model: Any, data: Any, prefix: Path, step: Any) -> Any:
    if not (
        config.eval_config.use_moving_averages and config.train_config.optimizer.use_moving_average
    ):
        return tf.train.Checkpoint(model=model).restore(str(prefix)).expect_partial()
    optimizer, _ = optimizer_builder.build(config.train_config.optimizer, step)
    model_lib_v2._ensure_model_is_built(model, data, config.eval_config.batch_size == 1)
    optimizer.shadow_copy(model)
    restored = tf.train.Checkpoint(model=model, optimizer=optimizer).restore(str(prefix))
    for weight, average in zip(optimizer._model_weights, optimizer._average_weights):
        weight.assign(average)
    return restored.expect_partial()


def _raise_swallowed_error(record: logging.LogRecord) -> bool:
    """The API only logs a batch's failure, then scores the batches before it as the whole."""
    for argument in record.args or ():
        if isinstance(argument, Exception):
            raise argument
    return record.levelno > logging.INFO or "Finished eval step" in record.getMessage()
