"""How unlike the training images an image is: by its features, and by its contrast, sharpness and colour.

Networks are trained to overlook blur and colour, so the features alone would miss such faults.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .._support.errors import InputError
from .._support.messages import option
from .._support.tensors import prefixed, under
from ..images import Images
from .base import Features
from .networks import Networks
from .space import principal_axes

_REFERENCE_IMAGES, _FOLDS = 2000, 5
_COMPONENTS, _LOOKS = 64, 6
# More than any small group of like outliers, which would otherwise vouch for each other.
_NEIGHBOUR_SHARE = 0.02
# A novelty of 1 lies this many standard deviations above the training images' median, as their 84th
# percentile gives that deviation. The few numbers of an image's looks have heavier tails than its features.
_DEVIATIONS, _DEVIATIONS_OF_LOOKS = 4.0, 8.0


@dataclass(frozen=True)
class _Cloud:
    """A sample of vectors, kept as their main principal components."""

    mean: Tensor
    scale: Tensor
    axes: Tensor
    points: Tensor
    limit: Tensor

    @staticmethod
    def of(vectors: Tensor, deviations: float, limit: Tensor | None = None) -> "_Cloud":
        spread = vectors.std(0, correction=0)
        scale = spread.clamp(min=1e-2 * float(spread.mean()) + 1e-6) * len(spread) ** 0.5
        mean = vectors.mean(0)
        standard = (vectors - mean) / scale
        # With many components for few images, those images would seem nearer than new ones can be.
        axes = principal_axes(standard, min(_COMPONENTS, 1 + len(standard) // 16))[1]
        points = standard @ axes
        if limit is not None:
            return _Cloud(mean, scale, axes, points, limit)
        distances = _Cloud(mean, scale, axes, points, torch.ones(())).novelty(vectors)
        median, upper = distances.quantile(torch.tensor([0.5, 0.84]))
        limit = torch.maximum(median + deviations * (upper - median), 1.5 * median)
        return _Cloud(mean, scale, axes, points, limit.clamp(min=1e-3))

    def unseen(self, vectors: Tensor) -> Tensor:
        """The novelty of its own `vectors`, each by a cloud of the others, and in this cloud's units."""
        folds, found = torch.arange(len(vectors)) % _FOLDS, torch.zeros(len(vectors))
        for fold in range(_FOLDS):
            others = _Cloud.of(vectors[folds != fold], 0, self.limit)
            found[folds == fold] = others.novelty(vectors[folds == fold])
        return found

    def novelty(self, vectors: Tensor) -> Tensor:
        standard = (vectors - self.mean) / self.scale
        inside = standard @ self.axes
        outside = (standard.square().sum(1) - inside.square().sum(1)).clamp(min=0)
        count = min(len(self.points), max(3, round(_NEIGHBOUR_SHARE * len(self.points))))
        squares = self.points.square().sum(1) - 2 * inside @ self.points.T  # ONNX has no `cdist`.
        nearby = squares.topk(count, largest=False).values[:, -1] + inside.square().sum(1)
        return (nearby.clamp(min=0) + outside).sqrt() / self.limit


@dataclass(frozen=True)
class Novelty:
    """What a run remembers of its training images. Novelty is about 0.65, or above 1 if unlike them.

    Of two sources it takes the first, since a network that has seen one subject sees it everywhere. `usual`
    has the training images' own novelty in rising order, each measured as if it were a new image.
    """

    CAUSES = ("what it shows", "brightness, colour, contrast or sharpness")

    source: Features
    features: _Cloud
    looks: _Cloud
    usual: Tensor

    @staticmethod
    def fit(networks: Networks, images: Images) -> "Novelty":
        source = next(iter(networks.sources.values()))
        looks, features = map(
            torch.cat, zip(*_measures(source, images.sample(_REFERENCE_IMAGES)), strict=True)
        )
        kinds = (features, _DEVIATIONS), (looks, _DEVIATIONS_OF_LOOKS)
        clouds, usual = [_Cloud.of(*kind) for kind in kinds], torch.zeros(0)
        if len(looks) >= _FOLDS:
            unseen = (cloud.unseen(vectors) for cloud, (vectors, _) in zip(clouds, kinds, strict=True))
            usual = torch.maximum(*unseen).sort().values
        return Novelty(source, clouds[0], clouds[1], usual)

    @staticmethod
    def load(networks: Networks, tensors: Mapping[str, Tensor]) -> "Novelty":
        features, looks = (_Cloud(**under(f"{name}.", tensors)) for name in ("features", "looks"))
        return Novelty(
            next(iter(networks.sources.values())), features, looks, tensors.get("usual", torch.zeros(0))
        )

    def tensors(self) -> dict[str, Tensor]:
        return prefixed({"features": vars(self.features), "looks": vars(self.looks)}) | {"usual": self.usual}

    def limit(self, false_alarms: float) -> float:
        """The novelty that this share of ordinary new images exceeds: a conformal quantile."""
        if (rank := math.floor(false_alarms * (len(self.usual) + 1))) < 1:
            raise InputError(
                f"{option('unknown', false_alarms)} takes {math.ceil(1 / false_alarms) - 1:,} training "
                f"images to set, and this run has measured {len(self.usual):,}; give a higher rate"
            )
        return float(self.usual[-rank])

    def of_pixels(self, pixels: Tensor) -> Tensor:
        """In plain torch, for export."""
        return torch.maximum(self.features.novelty(self.source(pixels)), self.looks.novelty(_looks(pixels)))

    def by_cause(self, images: Images, *, exact: bool = False) -> Tensor:
        """`N x CAUSES`. An image's novelty is the larger."""
        batches = _measures(self.source, images, exact)
        return torch.cat(
            [
                torch.stack([self.features.novelty(seen), self.looks.novelty(looks)], 1)
                for looks, seen in batches
            ]
        )


def _measures(source: Features, images: Images, exact: bool = False) -> Iterator[Sequence[Tensor]]:
    """Each batch's looks, and its features."""

    def measure(pixels: Tensor) -> Tensor:
        # A few images at a time stay in the processor's cache.
        blocks = [pixels] if pixels.is_cuda else pixels.split(1 + 2**19 // pixels.shape[1:].numel())
        return torch.cat(
            [torch.cat([_looks(block) for block in blocks]), source.compute(pixels, exact=exact)], 1
        )

    for both in source.batches(images, measure):
        yield both.cpu().tensor_split([_LOOKS], 1)


def _looks(pixels: Tensor) -> Tensor:
    """Six numbers for each image: its brightness, colourfulness, contrast, and detail at three scales."""
    unit = pixels if pixels.is_floating_point() else pixels / 255
    grey = unit.mean(1, keepdim=True)

    def size(values: Tensor) -> Tensor:
        return (values.abs().mean((1, 2, 3)) + 0.1 / 255).log()

    columns = [size(unit), size(unit - grey), size(grey - grey.mean((2, 3), keepdim=True))]
    details = []
    for _ in range(3):
        padded = F.pad(grey, (1,) * 4, "replicate")
        across = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
        details.append(size(grey - (across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]) / 9))
        grey = F.avg_pool2d(grey, 2, ceil_mode=True)
    return torch.stack([*columns, details[0], details[0] - details[1], details[0] - details[2]], 1)
