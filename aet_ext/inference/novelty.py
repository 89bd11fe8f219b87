"""How unlike the training images an image is: by its features, and by its contrast, sharpness and colour.

Networks are trained to overlook blur and colour, so the features alone would miss such faults.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data import ImageSet
from ..data.splits import spread
from .sources import Extractor

_REFERENCE_IMAGES = 2000
_COMPONENTS = 64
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
    def of(vectors: Tensor, deviations: float) -> "_Cloud":
        spread = vectors.std(0, correction=0)
        scale = spread.clamp(min=1e-2 * float(spread.mean()) + 1e-6) * len(spread) ** 0.5
        mean = vectors.mean(0)
        standard = (vectors - mean) / scale
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            # With many components for few images, those images would seem nearer than new ones can be.
            axes = torch.svd_lowrank(standard, min(_COMPONENTS, standard.shape[1], 1 + len(standard) // 16))[
                2
            ]
        points = standard @ axes
        distances = _Cloud(mean, scale, axes, points, torch.ones(())).novelty(vectors)
        median, upper = distances.quantile(torch.tensor([0.5, 0.84]))
        limit = torch.maximum(median + deviations * (upper - median), 1.5 * median)
        return _Cloud(mean, scale, axes, points, limit.clamp(min=1e-3))

    def novelty(self, vectors: Tensor) -> Tensor:
        standard = (vectors - self.mean) / self.scale
        inside = standard @ self.axes
        outside = (standard.square().sum(1) - inside.square().sum(1)).clamp(min=0)
        count = min(len(self.points), max(3, round(_NEIGHBOUR_SHARE * len(self.points))))
        distances = torch.cdist(inside, self.points).topk(count, largest=False).values[:, -1]
        return (distances.square() + outside).sqrt() / self.limit


@dataclass(frozen=True)
class Reference:
    """What a run remembers of its training images.

    Of two sources it takes the pretrained one, since a network that has seen one subject sees it everywhere.
    """

    CAUSES = ("what it shows", "brightness, colour, contrast or sharpness")

    features: _Cloud
    looks: _Cloud

    @staticmethod
    def of_images(extractor: Extractor, images: ImageSet) -> "Reference":
        sample = images.subset(spread(len(images), _REFERENCE_IMAGES))
        batches = ((_looks(pixels), parts[0]) for pixels, parts in extractor.batches(sample))
        looks, features = (torch.cat(column) for column in zip(*batches, strict=True))
        return Reference(_Cloud.of(features, _DEVIATIONS), _Cloud.of(looks, _DEVIATIONS_OF_LOOKS))

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor]) -> "Reference":
        return Reference(
            *(
                _Cloud(*(tensors[f"{cloud.name}.{each.name}"] for each in fields(_Cloud)))
                for cloud in fields(Reference)
            )
        )

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": value for name, cloud in vars(self).items() for key, value in vars(cloud).items()
        }

    def by_cause(self, pixels: Tensor, features: Sequence[Tensor]) -> Tensor:
        """`N x CAUSES`. An image's novelty is the larger: about 0.65 for most, and above 1 for an outlier."""
        return torch.stack([self.features.novelty(features[0]), self.looks.novelty(_looks(pixels))], 1)


def _looks(pixels: Tensor) -> Tensor:
    """A few numbers for each image: its brightness, colourfulness, contrast, and detail at three scales."""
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
