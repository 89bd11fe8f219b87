"""The representation of an image: a point for AET, a diagonal Gaussian for AVT."""

import math
from dataclasses import dataclass

from torch import Tensor, nn

from ..ops import reparameterize
from .backbones import Backbone


@dataclass(frozen=True)
class Representation:
    mean: Tensor
    log_var: Tensor | None = None

    def sample(self, draws: int = 1) -> Tensor:
        """The average of `draws` samples. No draws, or no variance, gives the mean."""
        if self.log_var is None or draws == 0:
            return self.mean
        return reparameterize(self.mean, self.log_var, samples=draws)


class Encoder(nn.Module):
    """A backbone and, where `noise_scale` is not 0, a head for its log-variance."""

    def __init__(self, backbone: Backbone, noise_scale: float = 0.0) -> None:
        super().__init__()
        if not isinstance(backbone, Backbone):
            raise TypeError(
                f"expected a Backbone, got {type(backbone).__name__}; wrap a module that returns a feature "
                "map as Backbone({'features': module}, out_channels=...)"
            )
        if not noise_scale >= 0:
            raise ValueError(f"noise_scale cannot be negative, got {noise_scale}")
        self.backbone, self.noise_scale = backbone, noise_scale
        self.log_var: nn.Module | None = None
        if noise_scale:
            channels = backbone.out_channels
            self.log_var = nn.Sequential(
                nn.Conv2d(channels, channels, 1, bias=False), nn.BatchNorm2d(channels)
            )

    def forward(self, views: Tensor) -> Representation:
        return self.around(self.backbone(views))

    def around(self, mean: Tensor) -> Representation:
        if self.log_var is None:
            return Representation(mean)
        log_var = self.log_var(mean)
        if self.noise_scale != 1:
            log_var = log_var + 2 * math.log(self.noise_scale)
        return Representation(mean, log_var)
