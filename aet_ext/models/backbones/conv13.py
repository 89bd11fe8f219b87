"""The 13-layer network, the paper's model for semi-supervised learning."""

from torch import nn

from .base import Backbone, Trunk
from .layers import conv, global_average

_LEAK = 0.1


class Conv13(Backbone):
    """The 13-layer network of the paper's semi-supervised runs.

    `block1` and `block2` are the encoder. The decoder and the classifier each have their own `block3`.

    Args:
        in_channels: The images' channels.

    Example:
        >>> Conv13()(torch.randn(2, 3, 32, 32)).shape
        torch.Size([2, 256, 8, 8])
    """

    def __init__(self, in_channels: int = 3) -> None:
        layers = {"block1": _block(in_channels, 128), "block2": _block(128, 256)}
        super().__init__(layers, in_channels=in_channels, out_channels=256)

    def decoder_trunk(self) -> Trunk:
        block = nn.Sequential(
            conv(256, 512, 3, padding=0, leak=_LEAK),
            conv(512, 256, 1, leak=_LEAK),
            conv(256, 128, 1, leak=_LEAK),
        )
        return Trunk({"block3": block, "average": global_average()}, 128)


def _block(inputs: int, width: int) -> nn.Sequential:
    convolutions = [conv(channels, width, 3, leak=_LEAK) for channels in (inputs, width, width)]
    return nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Dropout(0.5))
