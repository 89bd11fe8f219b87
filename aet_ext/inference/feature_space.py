"""From a model's sources and some images to the features that a pool head is fitted on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data import ImageSet
from ..models.joined import Joined, join
from .pool_head import Fit, Head, Pool, whitening
from .sources import Extractor

POOL_SIZE = 10_000
_WHITENING_IMAGES = 6000
# Shares of the pretrained and the run's own features, by how many there are. The first is the default: equal
# shares cost three points on satellite tiles, and own features alone were never much ahead.
MIXTURES = {1: [[1.0]], 2: [[0.8, 0.2], [0.5, 0.5], [1.0, 0.0], [0.0, 1.0]]}
# In standard errors of the cross-validated loss, the lead that overturns the default mixture, or the pool.
_TO_REMIX, _TO_DROP_POOL = 1.0, 2.0


@dataclass(frozen=True)
class FeatureSpace:
    extractor: Extractor
    whitenings: list[Head]
    shares: list[float]

    @staticmethod
    def fitted(extractor: Extractor, images: ImageSet) -> "FeatureSpace":
        """With the default shares."""
        parts = extractor.all(images.subset(sample(torch.arange(len(images)), _WHITENING_IMAGES)))
        return FeatureSpace(extractor, [whitening(part) for part in parts], MIXTURES[len(parts)][0])

    @staticmethod
    def of(extractor: Extractor, images: ImageSet) -> "FeatureSpace":
        """The model's own if it has one, and otherwise one that is fitted to `images`."""
        if not isinstance(model := extractor.model, Joined):
            return FeatureSpace.fitted(extractor, images)
        layers = (layer.state_dict() for layer in model.sources.whitenings)
        whitenings = [Head(layer["weight"].cpu(), layer["bias"].cpu()) for layer in layers]
        return FeatureSpace(extractor, whitenings, model.sources.shares.tolist())

    def whitened(self, images: ImageSet) -> list[Tensor]:
        batches = (
            [whiten(part) for whiten, part in zip(self.whitenings, parts, strict=True)]
            for _, parts in self.extractor.batches(images)
        )
        return [torch.cat(parts) for parts in zip(*batches, strict=True)]

    def features(self, images: ImageSet) -> Tensor:
        return join(self.whitened(images), self.shares)


@dataclass(frozen=True)
class Choice:
    """The head that cross-validation chose, and the one that the labels alone give on the same features."""

    shares: list[float]
    uses_pool: bool
    fit: Fit
    labels_only: Head


def choose_head(
    parts: list[Tensor], labels: Tensor, classes: int, groups: Tensor | None, testable: Tensor
) -> Choice:
    """The default mixture of sources and the pool, unless the labels show that something else is better."""
    mixtures = MIXTURES[len(parts)]
    pools = [Pool(join(parts, shares), classes) for shares in mixtures]
    fits = [pool.fit(labels, groups=groups, testable=testable) for pool in pools]
    rivals = [number for number, fit in enumerate(fits) if _beats(fit, fits[0], _TO_REMIX)]
    best = min(rivals, key=lambda number: float(fits[number].losses.mean()), default=0)
    alone = pools[best].fit(labels, use_pool=False, groups=groups, testable=testable)
    uses_pool = not _beats(alone, fits[best], _TO_DROP_POOL)
    return Choice(mixtures[best], uses_pool, fits[best] if uses_pool else alone, alone.head)


def pool_rows(labelled: Tensor, others: Tensor, size: int = POOL_SIZE) -> Tensor:
    """Every labelled row, and then a sample of the others, up to `size` in all."""
    return torch.cat([labelled, sample(others[~torch.isin(others, labelled)], size - len(labelled))])


def sample(rows: Tensor, most: int) -> Tensor:
    """By a scramble of each row's number, so that a few rows more or fewer leave the cache of use."""
    order = (rows * 2654435761 % 2**32).argsort()
    return rows[order[: max(0, most)].sort().values]


def _beats(rival: Fit, fit: Fit, lead: float) -> bool:
    gains = fit.losses - rival.losses
    return len(gains) > 1 and bool(gains.mean() > lead * gains.std() / len(gains) ** 0.5)
