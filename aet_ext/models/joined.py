"""Frozen networks side by side, under one linear head. No gradient step ever trains these models."""

import dataclasses
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Preprocessing
from .backbones import Backbone
from .backbones.external import External
from .base import Model
from .classifier import Classifier
from .summary import COMPONENTS, summarise


class FeatureSource(nn.Module):
    """Takes images in [0, 1], of any size, to vectors."""

    # Whether it may run in bfloat16 where that is faster.
    tolerates_bfloat16 = False

    def recipe(self) -> str:
        """All but the weights that decides its output."""
        raise NotImplementedError


class PretrainedSource(FeatureSource):
    """Averages of several layers of a library's network: inner ones know textures that the last forgets."""

    def __init__(self, backbone: External, preprocessing: Preprocessing, name: str, bfloat16: bool) -> None:
        super().__init__()
        self.backbone, self.preprocessing = backbone, preprocessing
        self.name, self.tolerates_bfloat16 = name, bfloat16

    def forward(self, images: Tensor) -> Tensor:
        dtype = next(self.parameters()).dtype
        return self.backbone.layer_averages(
            self.preprocessing.prepare(as_colour(images), dtype=dtype)
        ).float()

    def recipe(self) -> str:
        return f"{self.name} {self.preprocessing}"


class OwnSource(FeatureSource):
    """A run's own representation."""

    def __init__(self, network: Model) -> None:
        super().__init__()
        self.backbone, self.preprocessing = network.backbone, network.preprocessing
        self.upright = network.upright

    def forward(self, images: Tensor) -> Tensor:
        return summarise(self.backbone, self.preprocessing, self.upright, images)

    def recipe(self) -> str:
        return f"{self.backbone} {self.preprocessing} {self.upright}"


class Sources(nn.Module):
    """Each source's features, whitened and at the length of its share, as one `N x D x 1 x 1` map."""

    shares: Tensor

    def __init__(self, sources: dict[str, FeatureSource], widths: Sequence[int]) -> None:
        super().__init__()
        self.networks = nn.ModuleDict(sources)
        self.whitenings = nn.ModuleList(nn.Linear(width, min(width, COMPONENTS)) for width in widths)
        self.width = sum(min(width, COMPONENTS) for width in widths)
        self.register_buffer("shares", torch.full((len(widths),), 1 / len(widths)))

    def forward(self, images: Tensor) -> Tensor:
        return self.combine([source(images) for source in self.networks.values()])[:, :, None, None]

    def combine(self, parts: Sequence[Tensor]) -> Tensor:
        return join([whiten(part) for whiten, part in zip(self.whitenings, parts, strict=True)], self.shares)


class Joined(Model):
    """The features of a run with no labels."""

    is_whitened = True

    def __init__(
        self, sources: dict[str, FeatureSource], channels: int, preprocessing: Preprocessing
    ) -> None:
        assert preprocessing.size is not None
        with torch.no_grad():
            blank = torch.zeros(1, channels, *preprocessing.size)
            widths = [
                each.eval()(blank.to(next(each.parameters()).device)).shape[1] for each in sources.values()
            ]
        joined = Sources(sources, widths)
        # Each source crops and normalises in its own way.
        unit = dataclasses.replace(preprocessing, crop=None, mean=(0.0,) * channels, std=(1.0,) * channels)
        super().__init__(
            Backbone({"features": joined}, in_channels=channels, out_channels=joined.width), unit
        )

    @property
    def sources(self) -> Sources:
        return self.backbone.layers.features  # type: ignore[return-value]

    def network_state(self) -> dict[str, Tensor]:
        """The part of the state dict that is not fitted, and that a run stores apart."""
        return {name: value for name, value in self.state_dict().items() if ".features.networks." in name}


class JoinedClassifier(Joined, Classifier):
    """`classifier` has learned from the unlabelled images too. `labels_only` has not, and is its baseline."""

    def __init__(
        self, sources: dict[str, FeatureSource], channels: int, preprocessing: Preprocessing, num_classes: int
    ) -> None:
        super().__init__(sources, channels, preprocessing)
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(self.sources.width, num_classes))
        self.labels_only = nn.Linear(self.sources.width, num_classes)


def join(parts: Sequence[Tensor], shares: Sequence[float] | Tensor) -> Tensor:
    """Each part at the length that gives it its share of a cosine similarity."""
    return torch.cat([F.normalize(part) * shares[number] ** 0.5 for number, part in enumerate(parts)], 1)


def as_colour(images: Tensor) -> Tensor:
    """Grey is repeated. Other bands are averaged in three runs of neighbours: red, green and blue."""
    bands = images.shape[1]
    if bands == 3:
        return images
    runs = [(bands * third // 3, -(-bands * (third + 1) // 3)) for third in range(3)]
    return torch.stack([images[:, first:last].mean(1) for first, last in runs], 1)
