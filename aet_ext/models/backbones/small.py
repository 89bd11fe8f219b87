"""A network that learns something in minutes on two CPU cores."""

from torch import nn

from .base import Backbone, Trunk
from .layers import conv, global_average


class Small(Backbone):
    """The default network, which learns something in minutes on a CPU.

    `block1` and `block2` encode 32x32 images as `2 * width` x 8 x 8. `block3` goes on top.

    Args:
        in_channels: The images' channels.
        width: The first layer's channels. Multiples of 16 fill a CPU's vectors.
        stem: How many strided convolutions halve larger images first.

    Example:
        >>> Small(width=16, stem=1)(torch.randn(2, 3, 64, 64)).shape
        torch.Size([2, 32, 8, 8])
    """

    def __init__(self, in_channels: int = 3, *, width: int = 32, stem: int = 0) -> None:
        if width < 1 or stem < 0:
            raise ValueError(f"width must be positive and stem at least 0, got {width} and {stem}")
        inputs = [in_channels] + [width] * stem
        halvings = [conv(channels, width, 3, stride=2) for channels in inputs[:-1]]
        layers = {
            "block1": nn.Sequential(*halvings, _pooled_conv(inputs[-1], width)),
            "block2": nn.Sequential(_pooled_conv(width, 2 * width), conv(2 * width, 2 * width, 3)),
        }
        super().__init__(layers, in_channels=in_channels, out_channels=2 * width)

    def decoder_trunk(self) -> Trunk:
        width = self.out_channels
        block = nn.Sequential(conv(width, width, 3, stride=2), conv(width, width, 3))
        return Trunk({"block3": block, "average": global_average()}, width)


def _pooled_conv(inputs: int, outputs: int) -> nn.Sequential:
    # Pooling first leaves batch norm and ReLU, which wait on memory, a quarter of the values.
    return conv(inputs, outputs, 3).insert(1, nn.MaxPool2d(2, ceil_mode=True))
