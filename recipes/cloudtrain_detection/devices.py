"""Spreads training over the GPUs of this machine, and over the machines in TF_CONFIG."""

from __future__ import annotations

import os
from typing import Any

import tensorflow as tf

from .errors import UserError, cause


def machines(claimed: int | None) -> int:
    """How many train together. `claimed` is the stock trainer's --num_workers."""
    try:
        cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec().as_dict()
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"Can't read TF_CONFIG: {cause(error)}\nCorrect or unset it.") from error
    if cluster.keys() - {"chief", "worker"}:
        raise UserError("TF_CONFIG may name only a `chief` and `worker`s. Take the others out.")
    count = sum(map(len, cluster.values())) or 1
    if claimed not in (None, count):
        raise UserError(
            f"--num_workers is {claimed}, but this job runs on {count}. "
            "Leave the flag out: the machines are counted from TF_CONFIG."
        )
    if count == 1:
        os.environ.pop("TF_CONFIG", None)  # TensorFlow 1 refuses a cluster with no chief
    return count


def strategy(machines: int, batch_size: int) -> Any:
    """For TensorFlow 2, which wants it made before its first operation."""
    tf.config.set_soft_device_placement(True)
    if machines > 1:
        chosen = tf.distribute.MultiWorkerMirroredStrategy()
    elif len(_local()) > 1:
        chosen = tf.distribute.MirroredStrategy(_local())
    else:
        chosen = tf.distribute.get_strategy()  # builds the graph sooner
    count = chosen.num_replicas_in_sync
    if batch_size % count:
        lower = batch_size // count * count
        raise UserError(
            f"A `batch_size` of {batch_size} can't be shared evenly among {describe(chosen)}. "
            f"Set it to a multiple of {count} in `train_config`, such as {lower or count}."
        )
    return chosen


def describe(strategy: Any) -> str:
    count, kind = strategy.num_replicas_in_sync, _local()[0].device_type
    return f"{count} {kind}s" if count > 1 else f"the {kind}"


def describe_tf1() -> str:
    gpus = len(tf.config.experimental.list_physical_devices("GPU"))
    return {0: "the CPU", 1: "the GPU"}.get(
        gpus, f"1 of the {gpus} GPUs (only `stack: object-detection` uses several)"
    )


def _local() -> Any:
    return tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
