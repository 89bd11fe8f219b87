"""Layers that the networks share."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops._modes import needs_plain_torch

_HIDDEN = 200


def conv(
    inputs: int,
    outputs: int,
    kernel: int,
    *,
    stride: int = 1,
    padding: int | None = None,
    leak: float = 0.0,
    he_init: bool = True,
) -> nn.Sequential:
    """A convolution without bias, He-initialised by fan-out, then batch norm and (leaky) ReLU."""
    padding = kernel // 2 if padding is None else padding
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    if he_init:
        nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    activation = nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


def pooled_conv(inputs: int, outputs: int) -> nn.Sequential:
    # Pooling first leaves batch norm and ReLU, which wait on memory, a quarter of the values.
    return conv(inputs, outputs, 3).insert(1, nn.MaxPool2d(2, ceil_mode=True))


def global_average() -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def average_to(features: Tensor, side: int) -> Tensor:
    """A map averaged to `side` x `side`. On a CPU, a product is several times faster to train through."""
    # A tracer would fix the matrix, and so the map's size.
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or needs_plain_torch()
    if traced or not (features.requires_grad and features.is_cpu):
        return F.adaptive_avg_pool2d(features, side)
    pooling = averaging(*features.shape[2:], side, features.dtype, features.device)
    return (pooling @ features.flatten(2).mT).mT.unflatten(2, (side, side))


class AverageTo(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, features: Tensor) -> Tensor:
        return average_to(features, self.side)


@functools.lru_cache(16)
def averaging(height: int, width: int, side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The `side * side x height * width` matrix that `average_to` amounts to."""
    with torch.inference_mode(False):
        eyes = (torch.eye(length, dtype=torch.float64, device="cpu") for length in (height, width))
        rows, columns = (F.adaptive_avg_pool1d(eye, side) for eye in eyes)
        return torch.kron(rows, columns).T.to(dtype).contiguous().to(device)


def linear(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    """A linear layer that starts from N(0, 2 / fan-out), as the paper's heads do."""
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def dense(inputs: int, depth: int) -> tuple[nn.Sequential, int]:
    """Flattening, then `depth` of the paper's hidden layers; and the width that comes out."""
    layers, width = nn.Sequential(nn.Flatten()), inputs
    for _ in range(depth):
        layers.extend([linear(width, _HIDDEN, bias=False), nn.BatchNorm1d(_HIDDEN), nn.ReLU(inplace=True)])
        width = _HIDDEN
    return layers, width
