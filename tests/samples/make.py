"""Writes the samples in this folder with the real libraries.

Run it with the interpreter that `tests.real_frameworks.tensorflow_python()` gives.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf

KILLED_WHILE_SAVING = """
import os, h5py, numpy
file = h5py.File("killed.weights.h5", "w")
file["layers/dense/vars/0"] = numpy.ones(300)
file["layers/dense/vars/1"] = numpy.ones(300)
os._exit(0)
"""


def train(model, steps, **options):
    model.fit(np.ones((steps, 2)), np.ones((steps, 1)), batch_size=1, verbose=0, **options)


def tiny_model(optimizer=None):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    if optimizer:
        model.compile(optimizer, "mse")
    return model


def keras_files():
    tiny_model().save("untrained.keras")
    tiny_model().save_weights("untrained.weights.h5")
    model = tiny_model("sgd")
    train(model, 7, callbacks=[keras.callbacks.BackupAndRestore("backup", delete_checkpoint=False)])
    model.save("trained.keras")
    model.save("trained.h5")
    model.save_weights("trained.weights.h5")
    scaled = tiny_model(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()))
    train(scaled, 7)
    scaled.save_weights("loss-scaled.weights.h5")
    tf.train.Checkpoint(optimizer=model.optimizer).write("optimizer/ckpt")
    os.mkdir("shards")
    model.save_weights("shards/model.weights.json", max_shard_size=16 / 1024**3)


def other_hdf5_files():
    with h5py.File("predictions.h5", "w") as file:
        file["scores"] = np.arange(4.0)
    with h5py.File("newer-layout.weights.h5", "w", libver="latest") as file:
        file["layers/dense/vars/0"] = np.arange(4.0)
    subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING], check=True)


def tf2_bundles():
    weights = tf.Variable(np.arange(8.0, dtype="float32"))
    tf.train.Checkpoint(weights=weights).write("stepless/ckpt")

    step = tf.Variable(0, dtype=tf.int64)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(step=step, weights=weights), "tf2", 3)
    for value in (900, 1000, 1100):
        step.assign(value)
        manager.save()

    # Strings and a data set's position each have a checksum rule of their own.
    words = tf.Variable(["", "a", "b" * 200])
    position = iter(tf.data.Dataset.range(5))
    tf.train.Checkpoint(step=step, words=words, position=position).write("mixed/ckpt")

    module = tf.Module()
    module.weights = weights
    tf.saved_model.save(module, "saved_model")


def tf1_bundle():
    tf1 = tf.compat.v1
    os.mkdir("tf1")
    with tf.Graph().as_default():
        step = tf1.train.get_or_create_global_step()
        with tf.device("/cpu:1"):  # a second device makes a second shard
            tf1.get_variable("w", [4, 2], partitioner=tf1.fixed_size_partitioner(2))
        saver = tf1.train.Saver(sharded=True, save_relative_paths=True)
        with tf1.Session(config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
            session.run(tf1.global_variables_initializer())
            session.run(step.assign(1200))
            saver.save(session, "tf1/model.ckpt", global_step=step)


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    for folder in filter(Path.is_dir, Path().iterdir()):
        if folder.name != "pytorch":  # make_pytorch.py writes that one
            shutil.rmtree(folder)
    keras.utils.set_random_seed(0)
    keras_files()
    other_hdf5_files()
    tf2_bundles()
    tf1_bundle()
