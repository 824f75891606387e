"""Run by the stack's Python: a convolution on each GPU must give what it gives on the CPU."""

import sys

import numpy as np
import tensorflow as tf


def convolve(device: str) -> "tf.Tensor":
    random = np.random.RandomState(0)
    with tf.device(device):
        images = tf.constant(random.rand(2, 16, 16, 3), tf.float32)
        filters = tf.constant(random.rand(3, 3, 3, 8), tf.float32)
        return tf.nn.conv2d(images, filters, strides=1, padding="SAME")


tf.config.set_soft_device_placement(False)
expected = convolve("/CPU:0")
gpus = tf.config.list_physical_devices("GPU") if sys.argv[1] == "gpu" else []
if sys.argv[1] == "gpu" and not gpus:
    sys.exit("TensorFlow sees no GPU; the lines above say which library it misses.")
for number in range(len(gpus)):
    if not np.allclose(convolve(f"/GPU:{number}"), expected, rtol=1e-2):
        sys.exit(f"GPU {number} computed a wrong result.")
