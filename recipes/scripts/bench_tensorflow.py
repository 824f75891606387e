"""Run by the stack's Python, 3.7 or newer: gpu|cpu DEADLINE. Times one training on each device.

It uses a graph and a session, so TensorFlow 1.15 and 2.x run the very same operations.
"""

import json
import os
import re
import signal
import sys
import time
from typing import Any, Tuple

BATCH, SIDE, CLASSES = 64, 64, 10
CHANNELS = (3, 32, 64, 128)
LEARNING_RATE = 0.01
# The first steps load libraries, choose algorithms and bring the clock up to speed.
WARM_UP = {"seconds": 0.5, "steps": 1}
TIMED = {"seconds": 2.0, "steps": 5}


def tell(**news: object) -> None:
    # In one write, since TensorFlow's threads log to the same pipe.
    os.write(1, f"\n<bench>{json.dumps(news)}\n".encode())


def build(tf: Any) -> Any:
    """The losses of one step, which are there only once its update is done."""
    import numpy as np

    random = np.random.RandomState(0)

    def stored(values: Any) -> Any:
        # Data in variables stays on the device, and can't be folded into constants.
        return tf.Variable(values.astype("float32"), use_resource=True)

    def weight(*shape: int) -> Any:
        weights.append(stored(random.randn(*shape) * np.sqrt(2 / np.prod(shape[:-1]))))
        return weights[-1]

    weights: Any = []
    layer = stored(random.randn(BATCH, SIDE, SIDE, CHANNELS[0]) / 2)
    labels = stored(np.eye(CLASSES)[np.arange(BATCH) % CLASSES])
    for inputs, outputs in zip(CHANNELS, CHANNELS[1:]):
        layer = tf.nn.conv2d(layer, weight(3, 3, inputs, outputs), [1, 1, 1, 1], "SAME")
        layer = tf.nn.max_pool(tf.nn.relu(layer), 2, 2, "VALID")
    layer = tf.reshape(tf.nn.avg_pool(layer, int(layer.shape[1]), 1, "VALID"), [BATCH, -1])
    logits = tf.matmul(layer, weight(CHANNELS[-1], CLASSES))
    losses, _ = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=labels)
    gradients = tf.gradients(losses, weights)
    with tf.control_dependencies(gradients):
        updates = [w.assign_sub(LEARNING_RATE / BATCH * g) for w, g in zip(weights, gradients)]
    with tf.control_dependencies(updates):
        return tf.identity(losses)


def repeat(step: Any, seconds: float, steps: float) -> Tuple[int, float]:
    """For at least that long and that often. Returns the steps done and their time."""
    done, began = 0, time.perf_counter()
    while done < steps or time.perf_counter() - began < seconds:
        step()
        done += 1
    return done, time.perf_counter() - began


def time_training(tf: Any, config: Any, device: str) -> Tuple[int, float]:
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        with tf.device(device):
            losses = build(tf)
        session.run([variable.initializer for variable in tf.global_variables()])
        trace, options = tf.RunMetadata(), tf.RunOptions(output_partition_graphs=True)
        first = session.run(losses, options=options, run_metadata=trace).mean()
        nodes = (node for graph in trace.partition_graphs for node in graph.node)
        places = {node.device for node in nodes if re.search("Conv2D|XlaRun", node.op)}
        if not places or not all(place.endswith(device) for place in places):
            sys.exit(f"The convolutions ran on {sorted(places)}, not on {device}.")
        # Each call copies the losses to the host, so it waits until the device has finished.
        step = session.make_callable(losses)
        repeat(step, seconds=0, steps=2)
        if not (step().mean() < first):
            sys.exit(f"{device} computes wrongly: the loss did not fall.")
        repeat(step, **WARM_UP)
        return repeat(step, **TIMED)


def main(processor: str, deadline: str) -> None:
    # The kernel ends us then, also inside a driver's call or with the client gone.
    signal.alarm(int(deadline))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    if processor == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        import tensorflow
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "tensorflow"
        sys.exit(0 if absent else f"TensorFlow does not load: {error}")
    from tensorflow.python.client import device_lib

    tf = tensorflow.compat.v1
    config = tf.ConfigProto(allow_soft_placement=False)
    config.gpu_options.allow_growth = True  # others may be using the machine's GPUs too
    devices = [("CPU", "/device:CPU:0", f"{len(os.sched_getaffinity(0))} vCPU")]
    for each in device_lib.list_local_devices(config):
        if each.device_type == "GPU":
            model = re.search("name: ([^,]+)", each.physical_device_desc)
            devices.append((f"GPU {len(devices) - 1}", each.name, model[1] if model else ""))
    if processor == "gpu" and len(devices) == 1:
        sys.exit("TensorFlow sees no GPU, though the machine has one.")
    tell(framework=f"TensorFlow {tensorflow.__version__}")
    for label, device, name in devices:
        tell(begins=label)
        try:
            steps, seconds = time_training(tf, config, device)
        except tf.errors.OpError as error:
            sys.exit(f"Training on {label} failed: {error.message[:800]}")
        tell(device=label, name=name, steps=steps, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
