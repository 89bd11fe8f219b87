"""Layers that the networks share."""

from torch import nn

_HIDDEN = 200


def conv(
    inputs: int,
    outputs: int,
    kernel: int,
    *,
    stride: int = 1,
    padding: int | None = None,
    leak: float = 0.0,
) -> nn.Sequential:
    """A convolution without bias, He-initialised by fan-out, then batch norm and (leaky) ReLU."""
    padding = kernel // 2 if padding is None else padding
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    activation = nn.LeakyReLU(leak, inplace=True) if leak else nn.ReLU(inplace=True)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation)


def global_average() -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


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
