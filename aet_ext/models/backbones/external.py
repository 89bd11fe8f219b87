"""Any module that gives features, under the backbone contract."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .base import Backbone, Trunk
from .layers import global_average

Reader = Callable[[nn.Module, Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a library says of the images that one of its models takes.

    Attributes:
        side: Of the square images that it was designed for.
        fixed_size: Whether its weights are made for one size, as a ViT's position embedding is.
        smallest: The least side that it can take.
        mean: What its pretrained weights normalise by, on the [0, 1] scale.
    """

    side: int
    fixed_size: bool
    smallest: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class External(Backbone):
    """`network` as the one layer `features`. It is run once, on blank images of `size`, to learn its shape.

    Parameters that do not reach the features, such as those of a head, are frozen:
    `DistributedDataParallel` waits for a gradient from every other.

    Args:
        read: Takes `network` and images to `N x C x h x w`, or to `N x C`, which counts as a 1x1 map.
    """

    def __init__(
        self, network: nn.Module, in_channels: int, size: tuple[int, int], read: Reader | None = None
    ) -> None:
        features = _FeatureMap(network, read)
        channels = _probe(features, torch.zeros(2, in_channels, *size))
        super().__init__({"features": features}, in_channels=in_channels, out_channels=channels)

    @property
    def network(self) -> nn.Module:
        return self.layers.get_submodule("features.network")

    def classifier_trunk(self) -> Trunk:
        # These networks are whole, so a linear layer is all that they lack.
        return Trunk({"average": global_average()}, self.out_channels)


def tokens_as_map(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """A transformer's `N x tokens x C` as a map of its patches. Class and register tokens come first."""
    return tokens[:, -grid[0] * grid[1] :].transpose(1, 2).unflatten(2, grid)


class _FeatureMap(nn.Module):
    def __init__(self, network: nn.Module, read: Reader | None) -> None:
        super().__init__()
        self.network, self.read = network, read

    def forward(self, images: Tensor) -> Tensor:
        features = self.read(self.network, images) if self.read else self.network(images)
        if not isinstance(features, Tensor) or features.ndim not in (2, 4):
            got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise ValueError(f"a backbone must return N x C x h x w or N x C features, got {got}")
        return features if features.ndim == 4 else features[:, :, None, None]


def _probe(features: _FeatureMap, images: Tensor) -> int:
    """The output's channels. Freezes what the output does not depend on, and under `no_grad` everything."""
    try:
        output = features.eval()(images)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"it cannot take images of {tuple(images.shape[1:])}: {error}") from error
    features.train()
    parameters = [parameter for parameter in features.parameters() if parameter.requires_grad]
    if output.requires_grad:
        gradients = torch.autograd.grad(output.sum(), parameters, allow_unused=True)
        parameters = [each for each, gradient in zip(parameters, gradients, strict=True) if gradient is None]
    for parameter in parameters:
        parameter.requires_grad_(False)
    return output.shape[1]
