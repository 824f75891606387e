"""JAX's part of the check and the benchmark: see check_framework.py."""

import os
from typing import Any, Iterator, List, Optional

import jax
import jax.numpy as jnp

# Others may be using the machine's GPUs too.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
VERSION = jax.__version__


def gpus() -> List[str]:
    # Those of the default backend, which is what a job gets.
    return [each.device_kind for each in jax.local_devices() if each.platform == "gpu"]


def why_no_gpu() -> str:
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if os.environ.get(name, "").startswith("cpu"):
            return f"{name}={os.environ[name]} keeps it on the CPU."
    try:
        jax.devices("cuda")
    except RuntimeError as error:
        return str(error)
    return ""


def _on(gpu: Optional[int], values: Any) -> Any:
    device = jax.devices("cpu")[0] if gpu is None else jax.local_devices()[gpu]
    return jax.device_put(values, device)


def _convolve(images: Any, filters: Any, padding: str) -> Any:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, filters, (1, 1), padding, dimension_numbers=layout)


def convolutions(gpu: Optional[int], images: Any, filters: Any) -> Iterator[Any]:
    yield jnp.exp(_convolve(_on(gpu, images), _on(gpu, filters), "VALID") / 9)


def _loss(weights: Any, layer: Any, labels: Any) -> Any:
    window = (1, 2, 2, 1)
    for each in weights[:-1]:
        layer = jax.nn.relu(_convolve(layer, each, "SAME"))
        layer = jax.lax.reduce_window(layer, -jnp.inf, jax.lax.max, window, window, "VALID")
    return -(labels * jax.nn.log_softmax(layer.mean((1, 2)) @ weights[-1])).sum(1).mean()


def trainer(gpu: Optional[int], images: Any, labels: Any, weights: Any, rate: float) -> Any:
    images, labels, weights = _on(gpu, (images, labels, weights))

    def update(weights: Any, images: Any, labels: Any) -> Any:
        loss, gradients = jax.value_and_grad(_loss)(weights, images, labels)
        return loss, [each - rate * gradient for each, gradient in zip(weights, gradients)]

    compiled = jax.jit(update)

    def step() -> float:
        loss, weights[:] = compiled(weights, images, labels)
        return float(loss)

    return step
