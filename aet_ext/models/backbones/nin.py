"""Network in Network, the paper's model for unsupervised CIFAR-10."""

from torch import nn

from .base import Backbone, Trunk
from .layers import conv, global_average

_WIDTH = 192


class NIN(Backbone):
    """Network in Network, the paper's network for CIFAR-10 without labels.

    `block1` and `block2` are the encoder, and `block3` and `block4` belong to the decoder.

    Args:
        in_channels: The images' channels.

    Example:
        >>> NIN()(torch.randn(2, 3, 32, 32)).shape
        torch.Size([2, 192, 8, 8])
    """

    def __init__(self, in_channels: int = 3) -> None:
        first = [conv(in_channels, _WIDTH, 5), conv(_WIDTH, 160, 1), conv(160, 96, 1)]
        layers = {
            "block1": nn.Sequential(*first, nn.MaxPool2d(3, 2, 1)),
            "block2": _block(96, 5).append(nn.AvgPool2d(3, 2, 1)),
        }
        super().__init__(layers, in_channels=in_channels, out_channels=_WIDTH)

    def decoder_trunk(self) -> Trunk:
        layers = {"block3": _block(_WIDTH, 3), "block4": _block(_WIDTH, 3), "average": global_average()}
        return Trunk(layers, _WIDTH)

    def classifier_trunk(self) -> Trunk:
        return Trunk({"block3": _block(_WIDTH, 3), "average": global_average()}, _WIDTH)


def _block(inputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(conv(inputs, _WIDTH, kernel), conv(_WIDTH, _WIDTH, 1), conv(_WIDTH, _WIDTH, 1))
