"""PyTorch's part of the check and the benchmark: see check_framework.py."""

from typing import Any, Iterator, List, Optional

import torch
from torch.nn import functional

VERSION = str(torch.__version__)


def gpus() -> List[str]:
    return [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]


def why_no_gpu() -> str:
    return "" if torch.version.cuda else "This PyTorch is built without CUDA."


def _on(gpu: Optional[int], values: Any, *order: int) -> Any:
    tensor = torch.tensor(values.transpose(order) if order else values)
    return tensor.contiguous().to("cpu" if gpu is None else f"cuda:{gpu}")


def convolutions(gpu: Optional[int], images: Any, filters: Any) -> Iterator[Any]:
    result = functional.conv2d(_on(gpu, images, 0, 3, 1, 2), _on(gpu, filters, 3, 2, 0, 1))
    yield torch.exp(result / 9).permute(0, 2, 3, 1).cpu().numpy()


def trainer(gpu: Optional[int], images: Any, labels: Any, weights: Any, rate: float) -> Any:
    images, labels = _on(gpu, images, 0, 3, 1, 2), _on(gpu, labels)
    filters, dense = [_on(gpu, each, 3, 2, 0, 1) for each in weights[:-1]], _on(gpu, weights[-1])
    optimizer = torch.optim.SGD([each.requires_grad_() for each in [*filters, dense]], rate)

    def step() -> float:
        layer = images
        for each in filters:
            layer = functional.max_pool2d(functional.conv2d(layer, each, padding=1).relu(), 2)
        loss = functional.cross_entropy(layer.mean((2, 3)) @ dense, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step
