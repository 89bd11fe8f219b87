"""Control over batch norm's running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


@contextmanager
def momentum(module: nn.Module, value: float | None) -> Iterator[list[_BatchNorm]]:
    """Sets every batch norm's momentum for a while: 0 keeps its statistics, `None` averages all batches."""
    saved = [(layer, layer.momentum) for layer in module.modules() if isinstance(layer, _BatchNorm)]
    for layer, _ in saved:
        layer.momentum = value
    try:
        yield [layer for layer, _ in saved]
    finally:
        for layer, previous in saved:
            layer.momentum = previous
