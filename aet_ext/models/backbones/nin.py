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
        he_init: Whether convolutions start as in AET's program. If not, they keep PyTorch's default weights,
            as in RotNet's.

    Example:
        >>> NIN()(torch.randn(2, 3, 32, 32)).shape
        torch.Size([2, 192, 8, 8])
    """

    def __init__(self, in_channels: int = 3, *, he_init: bool = True) -> None:
        layers = {
            "block1": _block(in_channels, 5, he_init, (_WIDTH, 160, 96)).append(nn.MaxPool2d(3, 2, 1)),
            "block2": _block(96, 5, he_init).append(nn.AvgPool2d(3, 2, 1)),
        }
        super().__init__(layers, in_channels=in_channels, out_channels=_WIDTH)
        self.he_init = he_init

    def decoder_trunk(self) -> Trunk:
        return self._trunk("block3", "block4")

    def classifier_trunk(self) -> Trunk:
        return self._trunk("block3")

    def _trunk(self, *names: str) -> Trunk:
        blocks = {name: _block(_WIDTH, 3, self.he_init) for name in names}
        return Trunk(blocks | {"average": global_average()}, _WIDTH)


def _block(inputs: int, kernel: int, he_init: bool, widths: tuple[int, ...] = (_WIDTH,) * 3) -> nn.Sequential:
    shapes = zip((inputs, *widths[:2]), widths, (kernel, 1, 1), strict=True)
    return nn.Sequential(*(conv(*shape, he_init=he_init) for shape in shapes))
