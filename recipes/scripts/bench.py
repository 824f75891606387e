"""Run by the stack's Python, 3.7 or newer: PROBE TITLE gpu|cpu DEADLINE.

Times one training on each device. check_framework.py says what PROBE is.
"""

import json
import os
import signal
import sys
import time
import types
from typing import Any, Optional, Tuple

BATCH, SIDE, CLASSES = 64, 64, 10
CHANNELS = (3, 32, 64, 128)
LEARNING_RATE = 0.01
# The first steps load libraries, choose algorithms and bring the clock up to speed.
WARM_UP = {"seconds": 0.5, "steps": 1}
TIMED = {"seconds": 2.0, "steps": 5}


def tell(**news: object) -> None:
    # In one write, since the framework's threads log to the same pipe.
    os.write(1, f"\n<bench>{json.dumps(news)}\n".encode())


def problem() -> Tuple[Any, Any, Any]:
    """Images, labels and weights: the same for every framework."""
    import numpy as np

    random = np.random.RandomState(0)
    images = random.randn(BATCH, SIDE, SIDE, CHANNELS[0]) / 2
    labels = np.eye(CLASSES)[np.arange(BATCH) % CLASSES]
    shapes = [*((3, 3, *pair) for pair in zip(CHANNELS, CHANNELS[1:])), (CHANNELS[-1], CLASSES)]
    weights = [random.randn(*shape) * np.sqrt(2 / np.prod(shape[:-1])) for shape in shapes]
    images, labels, *weights = (each.astype("float32") for each in (images, labels, *weights))
    return images, labels, weights


def repeat(step: Any, seconds: float, steps: float) -> Tuple[int, float]:
    """For at least that long and that often. Returns the steps done and their time."""
    done, began = 0, time.perf_counter()
    while done < steps or time.perf_counter() - began < seconds:
        step()
        done += 1
    return done, time.perf_counter() - began


def time_training(framework: Any, gpu: Optional[int]) -> Tuple[int, float]:
    # Each step copies its loss to the host, so it waits until the device has finished.
    step = framework.trainer(gpu, *problem(), LEARNING_RATE)
    losses = [step() for _ in range(4)]
    if not (losses[-1] < losses[0]):
        raise ArithmeticError("it computes wrongly, since the loss did not fall")
    repeat(step, **WARM_UP)
    return repeat(step, **TIMED)


def main(probe: str, title: str, processor: str, deadline: str) -> None:
    # The kernel ends us then, also inside a driver's call or with the client gone.
    signal.alarm(int(deadline))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    if processor == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    framework: Any = types.ModuleType("framework")
    try:
        exec(probe, vars(framework))
    except ImportError as error:
        sys.exit(f"{title} does not load: {error}")
    gpus = framework.gpus() if processor == "gpu" else []
    if processor == "gpu" and not gpus:
        sys.exit(f"{title} sees no GPU, though the machine has one.")
    tell(framework=f"{title} {framework.VERSION}")
    for gpu, name in [(None, f"{len(os.sched_getaffinity(0))} vCPU"), *enumerate(gpus)]:
        label = "CPU" if gpu is None else f"GPU {gpu}"
        tell(begins=label)
        try:
            steps, seconds = time_training(framework, gpu)
        except Exception as error:  # each framework has errors of its own
            sys.exit(f"Training on {label} failed: {str(error)[:800]}")
        tell(device=label, name=name, steps=steps, seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
