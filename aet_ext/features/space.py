"""The space that heads are fitted in: each source's vectors, steadied against warps, whitened and joined."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support.tensors import under
from ..config.schema import Symmetry
from ..images import Images
from .base import Features, Precision, device_of
from .cache import CachedFeatures
from .networks import Networks
from .views import views_for

# With 40 components for 60 photographs, the unlabelled ones cost three points.
_FEWEST_COMPONENTS, _MOST_COMPONENTS, _NUISANCES = 64, 256, 256
_WHITENING_IMAGES, _WARPED_IMAGES, _MOST_VALUES = 6000, 500, 2**26
# A direction is halved in variance when views differ along it by this share of the nuisances' mean.
_FLOOR = 0.3
_FEWEST_DIRECTIONS = 4
# Shares of the pretrained and the run's own features, by how many there are. The first is the default: equal
# shares cost three points on satellite tiles, and own features alone were never much ahead.
MIXTURES = {1: [[1.0]], 2: [[0.8, 0.2], [0.5, 0.5], [1.0], [0.0, 1.0]]}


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
    def fit(networks: Networks, images: Images, labels: int = 0, classes: int = 0) -> "FeatureSpace":
        """With the default shares, and as many components as suit so many images, labels and classes."""
        wanted = max(round(4 * math.sqrt(len(images))), labels // 3, 4 * classes, _FEWEST_COMPONENTS)
        sources, symmetry = networks.sources, networks.config.symmetry
        whitenings = [
            _learn(source, images, symmetry, min(wanted, _MOST_COMPONENTS)) for source in sources.values()
        ]
        return FeatureSpace(sources, whitenings, MIXTURES[len(sources)][0])

    @staticmethod
    def load(sources: Mapping[str, Features], tensors: Mapping[str, Tensor]) -> "FeatureSpace":
        """A space that left its second source out has only the first."""
        shares = tensors["shares"].tolist()
        whitenings = [LinearMap(**under(f"{number}.", tensors)) for number in range(len(shares))]
        return FeatureSpace(dict(list(sources.items())[: len(shares)]), whitenings, shares)

    def with_shares(self, shares: Sequence[float]) -> "FeatureSpace":
        """One share leaves a second source out."""
        return self.load(dict(self.sources.items()), self.tensors() | {"shares": torch.tensor(shares)})  # type: ignore[arg-type]

    def tensors(self) -> dict[str, Tensor]:
        return self.whitenings.state_dict() | {"shares": self.shares}

    @property
    def precision(self) -> Precision:
        """That of the first source, since only a pretrained network is rounded."""
        return self._parts[0][0].precision

    def batch_size(self, images: Images) -> int:
        return min(source.batch_size(images) for source, _ in self._parts)

    def forward(self, images: Tensor) -> Tensor:
        return mix([whiten(source(images)) for source, whiten in self._parts], self.shares)

    def compute(self, pixels: Tensor, *, exact: bool = False) -> Tensor:
        return mix(self._whitened(pixels, exact), self.shares)

    def with_errors(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`compute`, and how far the first source's `noise` may have moved each vector in any one direction.

        Whitening enlarges the noise where images are much alike, and so does scaling up a short vector.
        """
        parts = self._whitened(pixels, False)
        source, whiten = self._parts[0]
        noise = source.noise * whiten.weight.square().sum(1).mean().sqrt()
        return mix(parts, self.shares), noise * self.shares[0].sqrt() / parts[0].norm(dim=1)

    def unmixed(self, images: Images) -> Sequence[Tensor]:
        """Each source's whitened vectors, to try other shares on."""
        both = self.of(images, lambda pixels: torch.cat(self._whitened(pixels, False), 1))
        return both.split([len(whiten.bias) for _, whiten in self._parts], 1)

    def _whitened(self, pixels: Tensor, exact: bool) -> list[Tensor]:
        return [whiten(source.compute(pixels, exact=exact)) for source, whiten in self._parts]


def mix(parts: Sequence[Tensor], shares: Sequence[float] | Tensor) -> Tensor:
    return torch.cat([F.normalize(part) * shares[number] ** 0.5 for number, part in enumerate(parts)], 1)


def _learn(source: CachedFeatures, images: Images, symmetry: Symmetry, components: int) -> LinearMap:
    # By their places in the folder, since a pool's order follows its labels and views are costly to encode.
    places = torch.tensor(images.rows)
    warped = images.subset(torch.isin(places, scrambled(places, _WARPED_IMAGES)))
    plain, views = source.of(warped), views_for(symmetry, images.format.height == images.format.width)
    others = [source.of(warped, partial(source.of_view, view)) for view in views]
    most = min(_WHITENING_IMAGES, _MOST_VALUES // plain.shape[1])
    pool = images.subset(scrambled(torch.arange(len(images)), most))
    stack = torch.stack([plain, *others])
    vectors = stack.mean(0) if len(pool) <= len(warped) else source.of(pool)
    return whitening(vectors, stack, components, source.emphasis(symmetry.upright))


def whitening(vectors: Tensor, views: Tensor, components: int, emphasis: Tensor | float = 1.0) -> LinearMap:
    """The directions that tell images apart, and not the views of one. `views` is `views x images x D`.

    It standardises, damps the main directions in which views differ, keeps the principal components of
    `vectors` that are left, and halves the spread of their scales.
    """
    mean, std = vectors.mean(0), column_statistics(views.flatten(0, 1))[1] / emphasis
    sizes, nuisances = principal_axes(((views - views.mean(0)) / std).flatten(0, 1), _NUISANCES)
    floor = _FLOOR * sizes.square().mean() + 1e-6
    removed = 1 - (floor / (sizes.square() + floor)).sqrt()

    def steadied(rows: Tensor) -> Tensor:
        return rows - (rows @ nuisances * removed) @ nuisances.T

    values, axes = principal_axes(steadied((vectors - mean) / std), components + 16)
    # A small pool has fewer directions than that, and the rest are rounding.
    gains = torch.where(values > 1e-4 * values[0], (values / values[0]).rsqrt(), 0)
    if gains.count_nonzero() < min(_FEWEST_DIRECTIONS, len(mean)):  # Random ones keep new images apart.
        components, gains = _MOST_COMPONENTS, torch.ones(())
        axes = torch.randn(len(mean), components, generator=torch.Generator().manual_seed(0))
    weight = steadied((axes * gains).T[:components]) / std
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
    return rows[scramble(rows)[: max(0, most)].sort().values]


def scramble(rows: Tensor) -> Tensor:
    """The order in which `scrambled` takes them."""
    return (rows * 2654435761 % 2**32).argsort()
