"""Paddle's part of the check and the benchmark: see check_framework.py."""

from typing import Any, Iterator, List, Optional

import paddle
from paddle.nn import functional

VERSION = paddle.__version__


def gpus() -> List[str]:
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    return [paddle.device.cuda.get_device_name(number) for number in range(count)]


def why_no_gpu() -> str:
    return "" if paddle.is_compiled_with_cuda() else "This Paddle is built for the CPU alone."


def _on(gpu: Optional[int], values: Any, *order: int, learns: bool = False) -> Any:
    paddle.set_device("cpu" if gpu is None else f"gpu:{gpu}")
    values = values.transpose(order).copy() if order else values
    return paddle.to_tensor(values, stop_gradient=not learns)


def convolutions(gpu: Optional[int], images: Any, filters: Any) -> Iterator[Any]:
    result = functional.conv2d(_on(gpu, images, 0, 3, 1, 2), _on(gpu, filters, 3, 2, 0, 1))
    yield paddle.exp(result / 9).numpy().transpose(0, 2, 3, 1)


def trainer(gpu: Optional[int], images: Any, labels: Any, weights: Any, rate: float) -> Any:
    images, labels = _on(gpu, images, 0, 3, 1, 2), _on(gpu, labels)
    filters = [_on(gpu, each, 3, 2, 0, 1, learns=True) for each in weights[:-1]]
    dense = _on(gpu, weights[-1], learns=True)
    optimizer = paddle.optimizer.SGD(rate, parameters=[*filters, dense])

    def step() -> float:
        layer = images
        for each in filters:
            layer = functional.relu(functional.conv2d(layer, each, padding=1))
            layer = functional.max_pool2d(layer, 2)
        loss = functional.cross_entropy(layer.mean([2, 3]) @ dense, labels, soft_label=True)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        return float(loss)

    return step
