"""A residual network that serves from a minute on a laptop to hours on a GPU."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import Backbone, Trunk, dense_trunk, halving_trunk
from .layers import conv, pooled_conv

_PATCH, _FILTERS = 4, 16
# A pattern that differs between the channels counts as this much finer than one that does not.
_COLOUR_RANK = 2


class Residual(Backbone):
    """The default network: a fixed whitening layer, then stages that each halve the map.

    `block1` and `block2` encode 32x32 images as `2 * width` x 8 x 8, or with three stages as
    `8 * width` x 4 x 4. `block3` goes on top.

    Args:
        in_channels: The images' channels.
        width: The first stage has twice as many channels, and each later one twice the last one's.
        stages: From 1 to 3. One stage starts from half the images' size, and more from their whole size.
        blocks: How many residual blocks of two convolutions each stage has.
        stem: How many times larger images are halved first.
        fixed_whitening: Whether the whitening's scale and shift stay as they start. A step then needs no
            gradient below the first convolution, and is about a tenth faster.
        dense_top: Whether a decoder's `block3` is one dense layer on the map pooled to 3x3, and not two
            convolutions. It learns as much, and is quicker. A classifier keeps the convolutions.

    Example:
        >>> Residual(width=16, stages=2, stem=1)(torch.randn(2, 3, 64, 64)).shape
        torch.Size([2, 64, 8, 8])
    """

    def __init__(
        self,
        in_channels: int = 3,
        *,
        width: int = 32,
        stages: int = 1,
        blocks: int = 1,
        stem: int = 0,
        fixed_whitening: bool = False,
        dense_top: bool = False,
    ) -> None:
        if min(width, blocks) < 1 or stem < 0 or stages not in (1, 2, 3):
            raise ValueError(
                "width and blocks must be positive, stem at least 0 and stages 1, 2 or 3, "
                f"got {width}, {blocks}, {stem} and {stages}"
            )
        halvings = stem + (stages == 1)
        whitening = Whitening(in_channels, stride=2 if halvings else 1)
        channels = len(whitening.filters)
        pools = [nn.MaxPool2d(2, ceil_mode=True) for _ in range(halvings - 1)]
        norm = nn.BatchNorm2d(channels).requires_grad_(not fixed_whitening)
        first = nn.Sequential(whitening, *pools, norm, nn.ReLU(inplace=True))
        second = nn.Sequential()
        for stage in range(1, stages + 1):
            inputs, channels = channels, width * 2**stage
            second.append(pooled_conv(inputs, channels))
            second.extend(
                _Block(conv(channels, channels, 3), conv(channels, channels, 3)) for _ in range(blocks)
            )
        super().__init__({"block1": first, "block2": second}, in_channels=in_channels, out_channels=channels)
        _start_as_identity(self)
        self.dense_top = dense_top

    def decoder_trunk(self) -> Trunk:
        return dense_trunk(self.out_channels, pool=3) if self.dense_top else self.classifier_trunk()

    def classifier_trunk(self) -> Trunk:
        return halving_trunk(self.out_channels, min(self.out_channels, 256))

    def _whitening_norm(self) -> nn.BatchNorm2d:
        return next(layer for layer in self.modules() if isinstance(layer, nn.BatchNorm2d))


class Whitening(nn.Module):
    """The coarsest cosine patterns over 4x4 pixels and their channels, each with both signs for a ReLU.

    They are close to the principal components of any images' patches, so the batch norm after them whitens
    those, as in airbench (Jordan, 2024). Being fixed, they need no data and cost no backward pass.
    """

    filters: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        across, along = _cosines(channels), _cosines(_PATCH)
        patterns = sorted(
            itertools.product(range(channels), range(_PATCH), range(_PATCH)),
            key=lambda each: each[1] + each[2] + _COLOUR_RANK * (each[0] > 0),
        )[: _FILTERS + max(0, channels - 3)]
        filters = torch.stack(
            [torch.einsum("c,y,x->cyx", across[c], along[y], along[x]) for c, y, x in patterns]
        )
        self.register_buffer("filters", torch.cat([filters, -filters]))

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, self.filters, stride=self.stride, padding=1)

    def extra_repr(self) -> str:
        return f"stride={self.stride}"


class _Block(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + self[1](self[0](features))


def _cosines(length: int) -> Tensor:
    """The rows of the discrete cosine transform."""
    places = torch.arange(length)
    return F.normalize(torch.cos(math.pi / length * places[:, None] * (places + 0.5)))


def _start_as_identity(network: nn.Module) -> None:
    """Dirac initialisation: each convolution starts by passing on the channels that it is given."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.dirac_(layer.weight.detach()[: layer.in_channels])
