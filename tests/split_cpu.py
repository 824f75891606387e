"""`python split_cpu.py N SCRIPT_OR_PACKAGE ...` runs it with the CPU split into N devices.

TensorFlow spreads work over them as it does over GPUs.
"""

import os
import runpy
import sys
from importlib.util import find_spec

# What the programs under test set before they import TensorFlow.
os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="2")
if find_spec("tf_keras"):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow as tf

_, count, *sys.argv = sys.argv
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(
    cpu, [tf.config.LogicalDeviceConfiguration()] * int(count)
)
run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
run(sys.argv[0], run_name="__main__")
