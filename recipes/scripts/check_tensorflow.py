"""Run by the stack's Python, 3.7 or newer: gpu|cpu VERSION. A convolution must come out right."""

import ctypes
import sys

import numpy as np
import tensorflow as tf

CUDA_LIBRARIES = ("cudart", "cublas", "cufft", "cusolver", "cusparse", "cudnn")


def convolution_is_right(device: str, *, compiled: bool = False) -> bool:
    random = np.random.RandomState(0)
    images, filters = random.rand(2, 16, 16, 3), random.rand(3, 3, 3, 8)
    shifts = [(y, x) for y in range(3) for x in range(3)]
    expected = sum(images[:, y : y + 14, x : x + 14] @ filters[y, x] for y, x in shifts)
    convolve = tf.function(tf.nn.conv2d, jit_compile=True) if compiled else tf.nn.conv2d
    with tf.device(device):
        inputs = tf.constant(images, tf.float32), tf.constant(filters, tf.float32)
        return bool(
            np.allclose(tf.exp(convolve(*inputs, 1, "VALID") / 9), np.exp(expected / 9), 0.02)
        )


def why_no_gpu() -> str:
    if not tf.test.is_built_with_cuda():
        return "This TensorFlow is built for the CPU alone."
    try:
        code = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "libcuda.so.1, the driver's library, is not installed or not on the library path."
    if code:
        return f"The driver does not start (CUDA error {code}); check CUDA_VISIBLE_DEVICES too."
    with open("/proc/self/maps") as maps:
        loaded = maps.read()
    missing = [f"lib{name}" for name in CUDA_LIBRARIES if f"/lib{name}.so" not in loaded]
    if missing:
        return f"TensorFlow could not load {', '.join(missing)} in the version that it needs."
    return "TensorFlow passes this GPU over; its lines above say why."


def main(processor: str, version: str) -> None:
    if version and not f"{tf.__version__}.".startswith(f"{version}."):
        sys.exit(
            f"TensorFlow {tf.__version__} has replaced the stack's {version}. "
            "Take it out of `setup` and `requirements`, or pin it with `stack`."
        )
    tf.compat.v1.enable_eager_execution()
    tf.config.set_soft_device_placement(False)
    try:
        gpus = tf.config.experimental.list_physical_devices("GPU") if processor == "gpu" else []
    except tf.errors.OpError as error:
        sys.exit(f"TensorFlow sees no GPU. The driver fails it: {error}")
    if processor == "gpu" and not gpus:
        sys.exit(f"TensorFlow sees no GPU. {why_no_gpu()}")
    for gpu in gpus:
        # Others may be using the machine's GPUs too.
        tf.config.experimental.set_memory_growth(gpu, True)
    for device in [f"/GPU:{number}" for number in range(len(gpus))] or ["/CPU:0"]:
        # Keras compiles with XLA on a GPU, which needs ptxas and libdevice as well.
        for compiled in {False, bool(gpus) and not tf.__version__.startswith("1.")}:
            try:
                if not convolution_is_right(device, compiled=compiled):
                    sys.exit(f"{device} computed a wrong result.")
            except (tf.errors.OpError, RuntimeError) as error:
                sys.exit(f"A convolution on {device} failed: {str(error)[:800]}")


main(*sys.argv[1:])
