"""The space that heads are fitted in: each source's vectors, whitened and joined."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support.tensors import under
from ..images import Images
from .base import Features, device_of

COMPONENTS = 256
_WHITENING_IMAGES = 6000
# Shares of the pretrained and the run's own features, by how many there are. The first is the default: equal
# shares cost three points on satellite tiles, and own features alone were never much ahead.
MIXTURES = {1: [[1.0]], 2: [[0.8, 0.2], [0.5, 0.5], [1.0, 0.0], [0.0, 1.0]]}


class LinearMap(nn.Module):
    """`vectors @ weight.T + bias`, as it was fitted. No gradient step trains it."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(each, requires_grad=False) for each in (weight, bias))

    def forward(self, vectors: Tensor) -> Tensor:
        return F.linear(vectors, self.weight, self.bias)

    def scaled(self, factor: float) -> "LinearMap":
        return LinearMap(self.weight * factor, self.bias * factor)


class FeatureSpace(Features):
    """Vectors of unit length, in which each source has its share of a cosine similarity."""

    is_whitened = True
    shares: Tensor

    def __init__(
        self, sources: Mapping[str, Features], whitenings: Sequence[LinearMap], shares: Sequence[float]
    ) -> None:
        super().__init__()
        self.sources, self.whitenings = nn.ModuleDict(sources), nn.ModuleList(whitenings)
        self.register_buffer("shares", torch.tensor(shares))
        self._parts = list(zip(sources.values(), whitenings, strict=True))
        self.width = sum(len(each.bias) for each in whitenings)
        self.to(device_of(self.sources))

    @staticmethod
    def fit(sources: Mapping[str, Features], images: Images) -> "FeatureSpace":
        """With the default shares."""
        some = images.subset(scrambled(torch.arange(len(images)), _WHITENING_IMAGES))
        whitenings = [whitening(source.of(some)) for source in sources.values()]
        return FeatureSpace(sources, whitenings, MIXTURES[len(sources)][0])

    @staticmethod
    def load(sources: Mapping[str, Features], tensors: Mapping[str, Tensor]) -> "FeatureSpace":
        whitenings = [LinearMap(**under(f"{number}.", tensors)) for number in range(len(sources))]
        return FeatureSpace(sources, whitenings, tensors["shares"].tolist())

    def tensors(self) -> dict[str, Tensor]:
        return self.whitenings.state_dict() | {"shares": self.shares}

    @property
    def is_rounded(self) -> bool:
        return any(source.is_rounded for source, _ in self._parts)

    def batch_size(self, images: Images) -> int:
        return min(source.batch_size(images) for source, _ in self._parts)

    def forward(self, images: Tensor) -> Tensor:
        return mix([whiten(source(images)) for source, whiten in self._parts], self.shares)

    def compute(self, pixels: Tensor, *, exact: bool = False) -> Tensor:
        return mix(self._whitened(pixels, exact), self.shares)

    def unmixed(self, images: Images) -> Sequence[Tensor]:
        """Each source's whitened vectors, to try other shares on."""
        both = self.of(images, lambda pixels: torch.cat(self._whitened(pixels, False), 1))
        return both.split([len(whiten.bias) for _, whiten in self._parts], 1)

    def _whitened(self, pixels: Tensor, exact: bool) -> list[Tensor]:
        return [whiten(source.compute(pixels, exact=exact)) for source, whiten in self._parts]


def mix(parts: Sequence[Tensor], shares: Sequence[float] | Tensor) -> Tensor:
    return torch.cat([F.normalize(part) * shares[number] ** 0.5 for number, part in enumerate(parts)], 1)


def whitening(vectors: Tensor) -> LinearMap:
    """Standardises, keeps the main principal components, and halves the spread of their scales."""
    mean, std = column_statistics(vectors)
    values, axes = principal_axes((vectors - mean) / std, COMPONENTS + 16)
    # A small pool has fewer directions than that, and the rest are rounding.
    gains = torch.where(values > 1e-4 * values[0], (values / values[0]).rsqrt(), 0)
    weight = (axes * gains / std[:, None]).T[:COMPONENTS]
    weight = F.pad(weight, (0, 0, 0, min(COMPONENTS, vectors.shape[1]) - len(weight)))
    return LinearMap(weight, -weight @ mean)


def principal_axes(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The largest singular values, and their axes as columns. The same vectors always give the same."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.svd_lowrank(centred, min(most, *centred.shape))[1:]


def standardiser(vectors: Tensor) -> Callable[[Tensor], Tensor]:
    """Gives each column the mean 0 and deviation 1 that it would have in `vectors`."""
    mean, std = column_statistics(vectors)
    return lambda values: (values - mean) / std


def column_statistics(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean, and the standard deviation to divide it by."""
    std, mean = torch.std_mean(vectors, dim=0, correction=0)
    # A unit that is all but dead in this sample would otherwise outweigh the rest whenever it fires.
    return mean, std.clamp(min=max(1e-2 * float(std.mean()), 1e-12))


def scrambled(rows: Tensor, most: int) -> Tensor:
    """By a scramble of each row's number, so that a few rows more or fewer leave the cache of use."""
    order = (rows * 2654435761 % 2**32).argsort()
    return rows[order[: max(0, most)].sort().values]
