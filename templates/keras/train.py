"""Train a small convolutional net on handwritten digits.

Stop it at any step and resume: on Keras 3, it ends with the same weights as an unbroken run.
"""

import argparse
import json
import os
import signal
import sys
import threading
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # warnings and errors only
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its rounding differs from CPU to CPU

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

OUTPUTS = Path(os.environ.get("CLOUDTRAIN_OUTPUT_DIR", "outputs"))
SEED = 0
CHECKPOINTS_KEPT = 3

Data = tuple[np.ndarray, np.ndarray]  # images and labels


def load_data() -> tuple[Data, Data]:
    """The training set and the held-out set."""
    digits = load_digits()
    images = (digits.images[..., np.newaxis] / 16).astype("float32")
    x_train, x_test, y_train, y_test = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=SEED
    )
    return (x_train, y_train), (x_test, y_test)


def build_model() -> keras.Model:
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(32, 3, padding="same", activation="relu"),
            keras.layers.Conv2D(64, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.3),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dropout(0.3),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def train_step(model: keras.Model, data: Data, step: int, batch_size: int) -> float:
    """All randomness follows from `step`, so a checkpoint need not hold any of it."""
    images, labels = data
    epoch, batch = divmod(step, max(len(images) // batch_size, 1))
    order = np.random.default_rng([SEED, 0, epoch]).permutation(len(images))
    chosen = order[batch * batch_size : (batch + 1) * batch_size]

    # Keras does not save the random state of layers such as Dropout.
    seeds = np.random.default_rng([SEED, 1, step])
    for variable in model.non_trainable_variables:
        if variable.name == "seed_generator_state":
            variable.assign(seeds.integers(2**30, size=2))

    model.reset_metrics()
    return float(model.train_on_batch(images[chosen], labels[chosen], return_dict=True)["loss"])


def save(model: keras.Model, path: Path) -> None:
    """Write under another name first, so that a crash never leaves half a file at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("saving.tmp.keras")
    model.save(draft)
    draft.replace(path)


def save_checkpoint(model: keras.Model, step: int) -> None:
    folder = OUTPUTS / "checkpoints"
    save(model, folder / f"step-{step}.keras")
    saved = {int(path.stem[5:]): path for path in folder.glob("step-*[0-9].keras")}
    for old in sorted(number for number in saved if number <= step)[:-CHECKPOINTS_KEPT]:
        saved[old].unlink()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=positive, default=1000, help="in all, over every resume")
    parser.add_argument("--batch-size", type=positive, default=64)
    parser.add_argument("--save-every", type=positive, default=200, metavar="STEPS")
    parser.add_argument("--log-every", type=positive, default=100, metavar="STEPS")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    # The handler only takes note, so that a checkpoint is never saved in the middle of a step.
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    keras.utils.set_random_seed(SEED)
    # Sums in a fixed order, however many cores there are. Remove both lines to favour speed.
    tf.config.experimental.enable_op_determinism()
    tf.config.threading.set_intra_op_parallelism_threads(2)

    training, held_out = load_data()
    checkpoint = os.environ.get("CLOUDTRAIN_CHECKPOINT")
    model = keras.saving.load_model(checkpoint) if checkpoint else build_model()
    step = int(model.optimizer.iterations.numpy())
    if checkpoint:
        print(f"Resuming from step {step}", flush=True)
    print(f"Training to step {args.steps}", file=sys.stderr)  # for the expected end in `status`

    with tf.summary.create_file_writer(str(OUTPUTS / "tensorboard")).as_default():
        while step < args.steps:
            loss = train_step(model, training, step, args.batch_size)
            step += 1
            stopping = stop.is_set()
            if stopping or step % args.save_every == 0 or step == args.steps:
                save_checkpoint(model, step)
            if step % args.log_every == 0:
                tf.summary.scalar("loss", loss, step)
                print(f"step {step} loss {loss:.4f}", flush=True)
            if stopping:
                print(f"Stopped and saved at step {step}")
                return 128 + signal.SIGTERM

        batches = tf.data.Dataset.from_tensor_slices(held_out).batch(args.batch_size)
        accuracy = model.evaluate(batches, verbose=0, return_dict=True)["acc"]
        tf.summary.scalar("accuracy", accuracy, step)

    save(model, OUTPUTS / "model.keras")
    (OUTPUTS / "metrics.json").write_text(json.dumps({"step": step, "accuracy": accuracy}) + "\n")
    print(f"Held-out accuracy {accuracy:.1%} at step {step}")
    print(f"The model is in {OUTPUTS / 'model.keras'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
