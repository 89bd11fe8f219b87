"""A linear head on frozen features that learns from the unlabelled images too.

Ridge regression on the labels gives the first pseudo-labels. Each round then spreads them over the graph of
nearest neighbours, and fits linear discriminant analysis to the result. The pool thus reveals which
directions vary within a class, which a few labels cannot. Nothing assumes that the classes are of equal size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .._support.seeds import Use, generator
from ..config.schema import POOL_SIZE
from ..features.space import MIXTURES, LinearMap, mix, scrambled
from ..inputs.annotations import Annotations, Examples
from .calibration import FEWEST_LABELS, fit_scale

_NEIGHBOURS, _FROM_NEIGHBOURS, _HOPS = 10, 0.7, 8
_ROUNDS, _SHARPNESS = 10, 5.0
_RIDGE, _SHRINKAGE = 0.3, 0.1
_FOLDS = 5
_RULED_OUT = -1e4
_BLOCK = 2048
# In standard errors of the cross-validated loss, the lead that overturns the default mixture, or the pool.
_TO_REMIX, _TO_DROP_POOL = 1.0, 2.0


@dataclass(frozen=True)
class Fit:
    """A head with calibrated logits, and what cross-validation found.

    Attributes:
        tested: The labelled rows that were left out in turn: all but those alone in their class.
        logits: Theirs, each from a head that had seen neither the label nor the image.
        losses: Their cross-entropy.
    """

    head: LinearMap
    tested: Tensor
    logits: Tensor
    losses: Tensor

    def beats(self, other: "Fit", lead: float) -> bool:
        gains = other.losses - self.losses
        return len(gains) > 1 and bool(gains.mean() > lead * gains.std() / len(gains) ** 0.5)


@dataclass(frozen=True)
class BestFit:
    """The fit that cross-validation chose, and the one that the labels alone give on the same features."""

    shares: list[float]
    uses_pool: bool
    fit: Fit
    labels_only: Fit


def best_fit(parts: Sequence[Tensor], annotations: Annotations, testable: Tensor | None = None) -> BestFit:
    """The default mixture of sources and the pool, unless the labels show that something else is better.

    A second source stays only if it clearly lowers the cross-validated loss. Otherwise there is one share.
    """
    mixtures, labels, groups = MIXTURES[len(parts)], annotations.labels, annotations.groups
    pools = [Pool(mix(parts[: len(shares)], shares), len(annotations.classes)) for shares in mixtures]
    fits = [pool.fit(labels, groups=groups, testable=testable) for pool in pools]
    rivals = [number for number, fit in enumerate(fits) if fit.beats(fits[0], _TO_REMIX)]
    best = min(rivals, key=lambda number: float(fits[number].losses.mean()), default=0)
    if len(parts) > 1 and not fits[best].beats(fits[first := mixtures.index([1.0])], _TO_REMIX):
        best = first
    alone = pools[best].fit(labels, use_pool=False, groups=groups, testable=testable)
    uses_pool = not alone.beats(fits[best], _TO_DROP_POOL)
    return BestFit(mixtures[best], uses_pool, fits[best] if uses_pool else alone, alone)


def pool_of(examples: Examples, size: int = POOL_SIZE, among: Tensor | None = None) -> Tensor:
    """Every annotated row, and then a sample of the others, up to `size` in all."""
    known, rows = examples.annotations.rows, torch.arange(len(examples)) if among is None else among
    return torch.cat([known, scrambled(rows[examples.labels[rows] < 0], size - len(known))])


class Pool:
    """Features of unit length, with the graph and the second moments that every fit on them shares."""

    def __init__(self, features: Tensor, classes: int) -> None:
        self.features, self.classes = features, classes

    def fit(
        self,
        labels: Tensor,
        *,
        use_pool: bool = True,
        groups: Tensor | None = None,
        testable: Tensor | None = None,
        distrusted: Tensor | None = None,
    ) -> Fit:
        """`labels` has -1 for the unlabelled rows. Rows of one group are left out together.

        `testable` is false for the rows whose labels have shaped the features, and so cannot test a head.
        The labels of the rows that are `distrusted` are tested, but never learned.
        """
        learned = labels if distrusted is None else labels.index_fill(0, distrusted, -1)
        head = self.head(learned, use_pool=use_pool)
        tested, logits = torch.zeros(0, dtype=torch.long), torch.zeros(0, self.classes)
        for rows in folds(labels, groups):
            rest = learned.index_fill(0, rows, -1)
            kept = rows[torch.isin(labels[rows], rest)]
            kept = kept if testable is None else kept[testable[kept]]
            if len(kept):
                unseen = rows if distrusted is None else torch.cat([rows, distrusted]).unique()
                found = self.head(rest, use_pool=use_pool, unseen=unseen)(self.features[kept])
                tested, logits = torch.cat([tested, kept]), torch.cat([logits, found])
        present = self._present(learned)
        scale = 1.0
        if len(tested) >= FEWEST_LABELS:
            # A fold that took a class's only label has ruled that class out.
            lowest = logits[logits > _RULED_OUT].min()
            scale = fit_scale(logits[:, present].clamp(min=lowest), present.cumsum(0)[labels[tested]] - 1)
        logits = scale * logits
        return Fit(
            head.scaled(scale), tested, logits, F.cross_entropy(logits, labels[tested], reduction="none")
        )

    def head(self, labels: Tensor, *, use_pool: bool = True, unseen: Tensor | None = None) -> LinearMap:
        """Its logits have a standard deviation of `_SHARPNESS`, and rule out the classes with no label."""
        known, present = labels >= 0, self._present(labels)
        truth = F.one_hot(labels[known], self.classes)[:, present].float()
        head = _ridge(self.features[known], truth)
        if use_pool:
            counted = torch.ones(len(labels), 1)
            moments = self._moments
            if unseen is not None:
                counted[unseen] = 0
                moments = moments - self.features[unseen].T @ self.features[unseen]
            is_settled = not counted[~known].any()  # Then the graph, whose cost is quadratic, is not built.
            for _ in range(1 if is_settled else _ROUNDS):
                guesses = self._sharpened(head)(self.features).softmax(1).index_put((known,), truth)
                guesses = guesses if is_settled else self._spread(guesses, known, truth)
                members = F.one_hot(guesses.argmax(1), truth.shape[1]) * counted
                head = _discriminant(self.features, members, moments)
        head = self._sharpened(head)
        weight, bias = (
            torch.zeros(self.classes, self.features.shape[1]),
            torch.full((self.classes,), _RULED_OUT),
        )
        weight[present], bias[present] = head.weight, head.bias
        return LinearMap(weight, bias)

    def _present(self, labels: Tensor) -> Tensor:
        return labels[labels >= 0].bincount(minlength=self.classes) > 0

    def _sharpened(self, head: LinearMap) -> LinearMap:
        centred = LinearMap(head.weight - head.weight.mean(0), head.bias - head.bias.mean())
        return centred.scaled(_SHARPNESS / float(centred(self.features).std().clamp(min=1e-12)))

    def _spread(self, guesses: Tensor, known: Tensor, truth: Tensor) -> Tensor:
        spread = guesses
        for _ in range(_HOPS):
            rows, starts, weights = self._graph
            nearby = F.embedding_bag(rows, spread, starts, mode="sum", per_sample_weights=weights)
            spread = guesses.lerp(nearby, _FROM_NEIGHBOURS)
            spread[known] = truth
        return spread

    @cached_property
    def _moments(self) -> Tensor:
        return self.features.T @ self.features

    @cached_property
    def _graph(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's neighbours in either direction, where its list starts, and weights that sum to 1."""
        count = len(self.features)
        similarities, found = [], []
        for rows in torch.arange(count).split(_BLOCK):
            block = (self.features[rows] @ self.features.T).scatter_(1, rows[:, None], -1.0)
            values, columns = block.topk(min(_NEIGHBOURS, count - 1))
            similarities.append(values.flatten())
            found.append(columns.flatten())
        targets = torch.cat(found)
        origins = torch.arange(count).repeat_interleave(len(targets) // count)
        origins, order = torch.cat([origins, targets]).sort(stable=True)
        targets = torch.cat([targets, torch.arange(count).repeat_interleave(len(targets) // count)])[order]
        weights = torch.cat(similarities).clamp(min=1e-3).pow(3).repeat(2)[order]
        sizes = origins.bincount()
        return targets, sizes.cumsum(0) - sizes, weights / origins.bincount(weights).float()[origins]


def _ridge(features: Tensor, targets: Tensor) -> LinearMap:
    """Classes weigh the same, or one with many labels would swallow one with few."""
    weights = targets @ targets.mean(0).reciprocal() / targets.shape[1]
    mean, share = weights @ features / len(features), 1 / targets.shape[1]
    centred, wanted = (each * weights.sqrt()[:, None] for each in (features - mean, targets - share))
    weight = solve_ridge(centred, wanted, _RIDGE)
    return LinearMap(weight.T, share - mean @ weight)


def solve_ridge(rows: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """The weights, with no bias, from whichever of the two systems is smaller."""
    count, width = rows.shape
    if count < width:
        return rows.T @ torch.linalg.solve(rows @ rows.T + penalty * torch.eye(count), targets)
    return torch.linalg.solve(rows.T @ rows + penalty * torch.eye(width), rows.T @ targets)


def _discriminant(features: Tensor, members: Tensor, moments: Tensor) -> LinearMap:
    sizes = members.sum(0)
    means = members.T @ features / sizes[:, None]
    within = (moments - (means.T * sizes) @ means) / sizes.sum()
    # The floor is for a pool so small that no class has two images.
    within.diagonal().add_(_SHRINKAGE * within.diagonal().mean().clamp(min=1e-2 / len(within)))
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(within)).T
    return LinearMap(weight, -(means * weight).sum(1) / 2)


def folds(labels: Tensor, groups: Tensor | None) -> list[Tensor]:
    """The labelled rows in five parts, each with its share of every class, or else with whole groups.

    scikit-learn's splitters refuse four labels a class, and fewer than five groups.
    """
    rows = (labels >= 0).nonzero().squeeze(1)
    rows = rows[torch.randperm(len(rows), generator=generator(0, Use.SPLIT, 3))]
    rows = rows[labels[rows].argsort(stable=True)]
    numbers = torch.arange(len(rows))
    if groups is not None:
        # Groups are dealt out in the order of their first rows, which spreads each class as far as it can.
        names = torch.where(groups[rows] < 0, -1 - numbers, groups[rows]).unique(return_inverse=True)[1]
        firsts = torch.full_like(numbers, len(rows)).scatter_reduce(0, names, numbers, "amin")
        numbers = firsts[names].unique(return_inverse=True)[1]
    return [rows[numbers % _FOLDS == fold] for fold in range(_FOLDS)]
