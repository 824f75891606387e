"""Run by the stack's Python, 3.7 or newer: PROBE TITLE gpu|cpu VERSION.

A convolution on each GPU, or else on the CPU, must come out right. PROBE is the text of a
framework_*.py, each of which has:

    VERSION
    gpus()                              their names; it may raise, with the cause
    why_no_gpu()                        a cause that lies in the framework, or ""
    convolutions(gpu, images, filters)  exp(convolution / 9), once for each way to compute it
    trainer(gpu, images, labels, weights, rate)   for bench.py: a step, which returns its loss

`gpu` is a number, or None for the CPU. Images are NHWC and filters HWIO, as NumPy arrays.
"""

import ctypes
import os
import re
import sys
import types
from typing import Any, Optional

import numpy as np


def convolution_is_right(framework: Any, gpu: Optional[int]) -> bool:
    random = np.random.RandomState(0)
    images, filters = random.rand(2, 16, 16, 3), random.rand(3, 3, 3, 8)
    shifts = [(y, x) for y in range(3) for x in range(3)]
    expected = sum(images[:, y : y + 14, x : x + 14] @ filters[y, x] for y, x in shifts)
    results = framework.convolutions(gpu, images.astype("float32"), filters.astype("float32"))
    return all(np.allclose(each, np.exp(expected / 9), 0.02) for each in results)


def why_the_driver_fails() -> str:
    try:
        code = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "libcuda.so.1, the driver's library, is not installed or not on the library path."
    if code:
        return f"The driver does not start (CUDA error {code}); check CUDA_VISIBLE_DEVICES too."
    return ""


def count_gpus(framework: Any, title: str) -> int:
    try:
        count = len(framework.gpus())
    except Exception as error:  # each framework has errors of its own
        sys.exit(f"{title} sees no GPU. {why_the_driver_fails() or str(error)[:800]}")
    if not count:
        why = why_the_driver_fails() or framework.why_no_gpu()
        sys.exit(f"{title} sees no GPU. {why or 'It passes this GPU over; see its lines above.'}")
    return count


def main(probe: str, title: str, processor: str, version: str) -> None:
    if processor == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    framework: Any = types.ModuleType("framework")
    try:
        exec(probe, vars(framework))
    except (ImportError, OSError) as error:
        sys.exit(f"{title} does not load: {error}")
    if version and not re.match(re.escape(version) + r"(?!\d)", framework.VERSION):
        sys.exit(
            f"{title} {framework.VERSION} has replaced the stack's {version}. "
            "Take it out of `setup`, and pin the version that you want in `requirements`."
        )
    for gpu in range(count_gpus(framework, title)) if processor == "gpu" else [None]:
        device = "the CPU" if gpu is None else f"GPU {gpu}"
        try:
            if not convolution_is_right(framework, gpu):
                sys.exit(f"A convolution on {device} gave a wrong result.")
        except Exception as error:
            sys.exit(f"A convolution on {device} failed: {' '.join(str(error).split())[:800]}")


main(*sys.argv[1:])
