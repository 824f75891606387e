"""TensorFlow's part of the check and the benchmark, from 1.15 on: see check_framework.py."""

import re
from typing import Any, Iterator, List, Optional

import tensorflow as tf

VERSION = tf.__version__
CUDA_LIBRARIES = ("cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn")
_v1 = tf.compat.v1


def gpus() -> List[str]:
    found = tf.config.experimental.list_physical_devices("GPU")
    for each in found:
        # Others may be using the machine's GPUs too.
        tf.config.experimental.set_memory_growth(each, True)
    details: Any = getattr(tf.config.experimental, "get_device_details", lambda _: {})
    return [str(details(each).get("device_name", "")) for each in found]


def why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return "This TensorFlow is built for the CPU alone."
    with open("/proc/self/maps") as maps:
        loaded = maps.read()
    missing = ", ".join(f"lib{name}" for name in CUDA_LIBRARIES if f"/lib{name}.so" not in loaded)
    return missing and f"TensorFlow could not load {missing} in the version that it needs."


def _device(gpu: Optional[int]) -> str:
    return "/device:CPU:0" if gpu is None else f"/device:GPU:{gpu}"


def convolutions(gpu: Optional[int], images: Any, filters: Any) -> Iterator[Any]:
    _v1.enable_eager_execution()
    tf.config.set_soft_device_placement(False)
    ways = [tf.nn.conv2d]
    if gpu is not None and not VERSION.startswith("1."):
        # Keras compiles with XLA on a GPU, which needs ptxas and libdevice as well.
        ways.append(tf.function(tf.nn.conv2d, jit_compile=True))
    for convolve in ways:
        with tf.device(_device(gpu)):
            result = tf.exp(convolve(tf.constant(images), tf.constant(filters), 1, "VALID") / 9)
        yield result


def _losses(images: Any, labels: Any, weights: Any, rate: float) -> Any:
    """Those of one step, which are there only once its update is done."""
    # Data in variables stays on the device, and can't be folded into constants.
    layer, labels, *weights = (
        _v1.Variable(each, use_resource=True) for each in (images, labels, *weights)
    )
    for each in weights[:-1]:
        layer = _v1.nn.conv2d(layer, each, [1, 1, 1, 1], "SAME")
        layer = _v1.nn.max_pool(tf.nn.relu(layer), 2, 2, "VALID")
    layer = tf.reshape(_v1.nn.avg_pool(layer, int(layer.shape[1]), 1, "VALID"), [len(images), -1])
    logits = tf.matmul(layer, weights[-1])
    losses, _ = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=labels)
    gradients = tf.gradients(losses, weights)
    with tf.control_dependencies(gradients):
        updates = [w.assign_sub(rate / len(images) * g) for w, g in zip(weights, gradients)]
    with tf.control_dependencies(updates):
        return tf.identity(losses)


def trainer(gpu: Optional[int], images: Any, labels: Any, weights: Any, rate: float) -> Any:
    """With a graph and a session, so 1.15 and 2.x run the very same operations."""
    config, device = _v1.ConfigProto(allow_soft_placement=False), _device(gpu)
    config.gpu_options.allow_growth = True
    with tf.Graph().as_default():
        with tf.device(device):
            losses = _losses(images, labels, weights, rate)
        session = _v1.Session(config=config)
        session.run([variable.initializer for variable in _v1.global_variables()])
    trace, options = _v1.RunMetadata(), _v1.RunOptions(output_partition_graphs=True)
    session.run(losses, options=options, run_metadata=trace)
    nodes = (node for graph in trace.partition_graphs for node in graph.node)
    places = {node.device for node in nodes if re.search("Conv2D|XlaRun", node.op)}
    if not places or not all(place.endswith(device) for place in places):
        raise RuntimeError(f"the convolutions ran on {sorted(places)}, not on {device}")
    step = session.make_callable(losses)
    return lambda: float(step().mean())
