"""Features from a run's own network: a layer's map, and a summary of the last one for a linear head."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support.errors import choose
from ..models import Model
from .base import Features
from .cache import CachedFeatures

POOL = 4


class LayerFeatures(Features):
    """By default the representation. `pool` and `draws` are as for the protocols."""

    def __init__(
        self, network: Model, layer: str | None = None, pool: int | None = None, draws: int = 0
    ) -> None:
        super().__init__()
        self.network, self.layer, self.pool, self.draws = network, layer_name(network, layer), pool, draws

    def forward(self, images: Tensor) -> Tensor:
        if self.draws or self.layer != self.network.representation_layer:
            views = self.network.preprocessing.prepare(images)
            features = self.network.features(views, [self.layer], draws=self.draws)[self.layer]
        else:
            features = self.network.encode(images)
        return features if self.pool is None else pooled(features, self.pool)


class SummaryFeatures(CachedFeatures):
    """The map pooled to 2x2. With no "up", its statistics, averaged over the image's turns and mirrors."""

    def __init__(self, network: Model) -> None:
        super().__init__()
        self.backbone, self.preprocessing, self.upright = (
            network.backbone,
            network.preprocessing,
            network.upright,
        )

    def describe(self) -> str:
        return f"{self.backbone} {self.preprocessing} {self.upright}"

    def feature_map(self, images: Tensor) -> Tensor:
        return self.backbone(self.preprocessing.prepare(images))

    def forward(self, images: Tensor) -> Tensor:
        views = self.preprocessing.prepare(images, dtype=next(self.parameters()).dtype)
        if self.upright:
            return F.adaptive_avg_pool2d(self.backbone(views), 2).flatten(1)
        sides = (views, views.flip(3)) if self.preprocessing.flip else (views,)
        turns = range(0, 4, 1 if views.shape[2] == views.shape[3] else 2)
        turned = (side.rot90(count, (2, 3)) for side in sides for count in turns)
        maps = (self.backbone(each.contiguous(memory_format=torch.channels_last)) for each in turned)
        return torch.stack([_statistics(each) for each in maps]).mean(0)


class PooledMaps(Features):
    """Each source's last map, averaged down to at most `pool` x `pool`, one after the other."""

    def __init__(self, sources: Iterable[CachedFeatures], pool: int) -> None:
        super().__init__()
        self.sources, self.pool = nn.ModuleList(sources), pool

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([pooled(each.feature_map(images), self.pool) for each in self.sources], 1)  # type: ignore[operator]


def layer_name(network: Model, name: str | None) -> str:
    """`name`, checked; by default the layer that `encode` returns."""
    return network.representation_layer if name is None else choose(name, network.layer_names, "layer")


def pooled(features: Tensor, side: int) -> Tensor:
    """A feature map averaged down to at most `side` x `side`, as a vector."""
    if features.ndim == 4:
        features = F.adaptive_avg_pool2d(
            features, (min(side, features.shape[2]), min(side, features.shape[3]))
        )
    return features.flatten(1)


def _statistics(features: Tensor) -> Tensor:
    """What turning a map leaves alone: each channel's mean, mean in the middle, peak and spread."""
    top, left = features.shape[2] // 4, features.shape[3] // 4
    middle = features[:, :, top : features.shape[2] - top, left : features.shape[3] - left]
    # The relu changes no value. It keeps a constant channel's gradient finite.
    spread = (features - features.mean((2, 3), keepdim=True)).square().mean((2, 3)).relu().sqrt()
    return torch.cat([features.mean((2, 3)), middle.mean((2, 3)), features.amax((2, 3)), spread], 1)
