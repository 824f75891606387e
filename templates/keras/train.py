"""Train a small convolutional net on handwritten digits, on every GPU and machine.

Stop it at any step and resume: it ends with the same weights as an unbroken run.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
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
            keras.layers.Conv2D(32, 3, padding="same", activation="gelu"),
            keras.layers.Conv2D(64, 3, strides=2, padding="same", activation="gelu"),
            keras.layers.Flatten(),
            keras.layers.Dense(64, activation="gelu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3))
    return model


def choose_strategy() -> tf.distribute.Strategy:
    """A copy of the model on every GPU of every machine."""
    cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver().cluster_spec().as_dict()
    if sum(map(len, cluster.values())) > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy(devices)
    return tf.distribute.get_strategy()


def learn(model: keras.Model, share: Data, batch_size: int, stop: tf.Tensor) -> tf.Tensor:
    """One device's part of a step. Keras 3's own `fit` fails on several machines."""
    images, labels = share
    with tf.GradientTape() as tape:
        losses = keras.losses.sparse_categorical_crossentropy(labels, model(images, training=True))
        loss = tf.reduce_sum(losses) / batch_size
        loss += tf.nn.scale_regularization_loss(sum(model.losses, tf.zeros(())))
    weights = model.trainable_weights
    model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    return tf.stack([loss, stop])


@tf.function  # type: ignore[untyped-decorator]
def learn_everywhere(strategy: tf.distribute.Strategy, *arguments: object) -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(learn, arguments), axis=None)


def train_step(
    strategy: tf.distribute.Strategy,
    model: keras.Model,
    data: Data,
    step: int,
    size: int,
    stop: bool,
) -> tuple[float, bool]:
    """Returns the loss, and whether any machine wants to stop."""
    # All randomness follows from `step`, so a checkpoint need not hold any of it.
    images, labels = data
    epoch, batch = divmod(step, max(len(images) // size, 1))
    order = np.random.default_rng([SEED, 0, epoch]).permutation(len(images))
    chosen = order[batch * size : (batch + 1) * size]

    # Keras does not save the random state of layers such as Dropout. Keras 3 lets us set it.
    seeds = np.random.default_rng([SEED, 1, step])
    for variable in model.non_trainable_variables:
        if variable.name == "seed_generator_state":
            variable.assign(seeds.integers(2**30, size=2))

    def share(device: tf.distribute.experimental.ValueContext) -> Data:
        mine = chosen[device.replica_id_in_sync_group :: device.num_replicas_in_sync]
        return tf.constant(images[mine]), tf.constant(labels[mine])

    shares = strategy.experimental_distribute_values_from_function(share)
    loss, stops = learn_everywhere(
        strategy, model, shares, len(chosen), tf.constant(float(stop))
    ).numpy()
    return float(loss), bool(stops)


def evaluate(model: keras.Model, data: Data, batch_size: int) -> float:
    images, labels = data
    starts = range(0, len(images), batch_size)
    scores = np.concatenate([model(images[start : start + batch_size]) for start in starts])
    return float(np.mean(scores.argmax(1) == labels))


def save(model: keras.Model, path: Path) -> None:
    """Write under another name first, so that a crash never leaves half a file at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("saving.tmp.keras")
    model.save(draft)
    draft.replace(path)


def save_checkpoint(model: keras.Model, step: int, folder: Path) -> None:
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
    parser.add_argument("--batch-size", type=positive, default=64, help="in all, over every GPU")
    parser.add_argument("--save-every", type=positive, default=200, metavar="STEPS")
    parser.add_argument("--log-every", type=positive, default=100, metavar="STEPS")
    return parser.parse_args()


def train(strategy: tf.distribute.Strategy, args: argparse.Namespace, outputs: Path) -> int:
    training, held_out = load_data()
    checkpoint = os.environ.get("CLOUDTRAIN_CHECKPOINT")
    with strategy.scope():
        model = keras.saving.load_model(checkpoint) if checkpoint else build_model()
    step = int(model.optimizer.iterations.numpy())
    if checkpoint:
        print(f"Resuming from step {step}", flush=True)
    if outputs == OUTPUTS:
        print(f"Training to step {args.steps}", file=sys.stderr)  # for the expected end in `status`

    # The handler only takes note, so that a checkpoint is never saved in the middle of a step.
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with tf.summary.create_file_writer(str(outputs / "tensorboard")).as_default():
        while step < args.steps:
            # The signal reaches each machine at another moment. They stop together once any has it.
            loss, stopping = train_step(
                strategy, model, training, step, args.batch_size, stop.is_set()
            )
            step += 1
            if stopping or step % args.save_every == 0 or step == args.steps:
                save_checkpoint(model, step, outputs / "checkpoints")
            if step % args.log_every == 0:
                tf.summary.scalar("loss", loss, step)
                print(f"step {step} loss {loss:.4f}", flush=True)
            if stopping:
                print(f"Stopped and saved at step {step}")
                return 128 + signal.SIGTERM

        accuracy = evaluate(model, held_out, args.batch_size)
        tf.summary.scalar("accuracy", accuracy, step)

    save(model, outputs / "model.keras")
    (outputs / "metrics.json").write_text(json.dumps({"step": step, "accuracy": accuracy}) + "\n")
    print(f"Held-out accuracy {accuracy:.1%} at step {step}")
    print(f"The model is in {outputs / 'model.keras'}")
    return 0


def main() -> int:
    args = parse_arguments()
    keras.utils.set_random_seed(SEED)
    # Sums in a fixed order, however many cores there are. Remove both lines to favour speed.
    tf.config.experimental.enable_op_determinism()
    tf.config.threading.set_intra_op_parallelism_threads(2)

    strategy = choose_strategy()
    if args.batch_size < (devices := strategy.num_replicas_in_sync):
        sys.exit(f"--batch-size must be at least {devices}, one example for each device")
    # A save can need every machine to take part. Only the first one's files and log are kept.
    first = not strategy.cluster_resolver or strategy.extended.should_checkpoint
    log = sys.stdout if first else None
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(log):
        code = train(strategy, args, OUTPUTS if first else Path(scratch))
    # Wait for the other machines, which would take an early exit for a crash.
    zeros = strategy.experimental_distribute_values_from_function(lambda _: tf.zeros(()))
    strategy.reduce("SUM", zeros, axis=None)
    return code


if __name__ == "__main__":
    sys.exit(main())
