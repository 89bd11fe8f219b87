"""The contract that every network follows, whatever trains it."""

from collections import OrderedDict
from collections.abc import Mapping

from torch import Tensor, nn

from .layers import AverageTo, conv, global_average

_DENSE = 256


def by_name(layers: nn.Sequential) -> dict[str, nn.Module]:
    """Every layer in order. `named_children` would leave out a module's second use."""
    return dict(zip(layers._modules, layers, strict=True))


class Trunk(nn.Module):
    """Named layers that take a feature map to a vector, for a decoder or a classifier to read.

    Args:
        layers: In order, from the representation to `N x width`. Each can be probed by its name.
        width: The length of that vector.

    Example:
        >>> trunk = Trunk({"pool": nn.AdaptiveAvgPool2d(2), "flat": nn.Flatten()}, width=256)
        >>> trunk(torch.randn(4, 64, 8, 8)).shape
        torch.Size([4, 256])
    """

    def __init__(self, layers: Mapping[str, nn.Module], width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(OrderedDict(layers))
        self.width = width

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)


def halving_trunk(channels: int, width: int) -> Trunk:
    block = nn.Sequential(conv(channels, width, 3, stride=2), conv(width, width, 3))
    return Trunk({"block3": block, "average": global_average()}, width)


def dense_trunk(channels: int, pool: int) -> Trunk:
    dense = nn.Linear(channels * pool**2, _DENSE, bias=False)
    block = nn.Sequential(AverageTo(pool), nn.Flatten(), dense, nn.BatchNorm1d(_DENSE), nn.ReLU())
    return Trunk({"block3": block.append(nn.Unflatten(1, (_DENSE, 1, 1))), "average": nn.Flatten()}, _DENSE)


class Backbone(nn.Module):
    """An encoder made of named layers, and the recipe for the layers that go on top of it.

    Args:
        layers: In order, from normalised images to the `N x out_channels x h x w` representation.
        out_channels: The representation's channels.
        in_channels: The images' channels.

    Example:
        >>> layers = {"conv": nn.Conv2d(3, 16, 4, stride=4), "relu": nn.ReLU()}
        >>> AVT(Backbone(layers, out_channels=16)).encode(torch.rand(4, 3, 32, 32)).shape
        torch.Size([4, 16, 8, 8])
    """

    def __init__(self, layers: Mapping[str, nn.Module], *, out_channels: int, in_channels: int = 3) -> None:
        super().__init__()
        self.layers = nn.Sequential(OrderedDict(layers))
        self.in_channels, self.out_channels = in_channels, out_channels

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] != self.in_channels:
            raise ValueError(
                f"this {type(self).__name__} has in_channels={self.in_channels}, "
                f"but the N x C x H x W images are {tuple(images.shape)}"
            )
        return self.layers(images)

    def decoder_trunk(self) -> Trunk:
        """New layers that each of the two images passes through before a decoder compares them."""
        width = min(self.out_channels, 256)
        block = nn.Sequential(conv(self.out_channels, width, 3), conv(width, width, 3))
        return Trunk({"top": block, "average": global_average()}, width)

    def classifier_trunk(self) -> Trunk:
        """New layers that go before a classifier's linear layer."""
        return self.decoder_trunk()

    def _whitening_norm(self) -> nn.BatchNorm2d | None:
        """The batch norm that whitens the images themselves, if there is one."""
        return None
