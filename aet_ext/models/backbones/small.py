"""A network that learns something in minutes on two CPU cores."""

from torch import nn

from .base import Backbone, Trunk, dense_trunk, halving_trunk
from .layers import conv, pooled_conv


class Small(Backbone):
    """A plain network that learns something in minutes on a CPU.

    `block1` and `block2` encode 32x32 images as `2 * width` x 8 x 8. `block3` goes on top.

    Args:
        in_channels: The images' channels.
        width: The first layer's channels. Multiples of 16 fill a CPU's vectors.
        stem: How many strided convolutions halve larger images first.
        dense_top: Whether a decoder's `block3` is one dense layer on the map pooled to 4x4, and not two
            convolutions. That leaves more of the work to the encoder. A classifier keeps the convolutions.

    Example:
        >>> Small(width=16, stem=1)(torch.randn(2, 3, 64, 64)).shape
        torch.Size([2, 32, 8, 8])
    """

    def __init__(
        self, in_channels: int = 3, *, width: int = 32, stem: int = 0, dense_top: bool = False
    ) -> None:
        if width < 1 or stem < 0:
            raise ValueError(f"width must be positive and stem at least 0, got {width} and {stem}")
        inputs = [in_channels] + [width] * stem
        halvings = [conv(channels, width, 3, stride=2) for channels in inputs[:-1]]
        layers = {
            "block1": nn.Sequential(*halvings, pooled_conv(inputs[-1], width)),
            "block2": nn.Sequential(pooled_conv(width, 2 * width), conv(2 * width, 2 * width, 3)),
        }
        super().__init__(layers, in_channels=in_channels, out_channels=2 * width)
        self.dense_top = dense_top

    def decoder_trunk(self) -> Trunk:
        if not self.dense_top:
            return halving_trunk(self.out_channels, self.out_channels)
        return dense_trunk(self.out_channels, pool=4)

    def classifier_trunk(self) -> Trunk:
        return halving_trunk(self.out_channels, self.out_channels) if self.dense_top else self.decoder_trunk()
