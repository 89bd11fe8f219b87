"""What a classifier answered for labels that it had not learned, and what that says of a whole folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ...heads.intervals import Count, corrected_counts, share_and_worth, wilson

# In random labels, the worth of one that was picked: it only calibrates the confidence on the other images.
_PICKED_WORTH, _PICKED_IN_COUNTS = 0.4, 0.1
# Folds share most of their labels, so that a few are worth half as many.
_LEAST_WORTH, _HALF_WORTH_AT = 0.5, 100
# How far the labels' confidence may lie from the folder's by chance: a margin, and standard errors.
_MARGIN, _ERRORS = 0.04, 2.5


class Estimate(NamedTuple):
    """`is_plain` says that `accuracy` is simply the share of the labels that came out right."""

    accuracy: float
    low: float
    high: float
    is_plain: bool


@dataclass(frozen=True)
class Validation:
    """A row for each tested label. No answer comes from a fit that saw the image, its copy or its group.

    Attributes:
        digests: The bytes of `Images.digests`, by which an image is known under any name.
        drawn: Which rows are labelled because of their lot, and so are a random sample of the folder.
        believed: For the unlabelled images, as `beliefs` gives it.
        covered: The least share of the folder whose classes the tested labels stand for.
        foreign: The most of it that may be of classes with no label.
    """

    digests: Tensor
    labels: Tensor
    groups: Tensor
    drawn: Tensor
    probabilities: Tensor
    believed: Tensor
    covered: Tensor
    foreign: Tensor

    @property
    def right(self) -> Tensor:
        return self.probabilities.argmax(1) == self.labels

    def rows(self) -> Mapping[str, int]:
        return {digest.tobytes().hex(): row for row, digest in enumerate(self.digests.numpy())}

    def relabelled(self, rows: Tensor, labels: Tensor) -> Self:
        """Only `rows`, with the labels that they have now."""
        taken = {name: getattr(self, name)[rows] for name in ("digests", "groups", "drawn", "probabilities")}
        return replace(self, labels=labels, **taken)

    def estimate(self) -> Estimate:
        """The accuracy on an image of the folder whose label was not learned."""
        right, picked = self.right, self._picked()
        weights = self._class_weights(self.believed)
        accuracy, worth = share_and_worth(
            right[~picked], self.groups[~picked], None if weights is None else weights[~picked]
        )
        best = accuracy
        if picked.any():
            others, mistakes = float(self.believed.sum()), float(self.believed.sum() - self.believed.trace())
            error = (mistakes + int((~right).sum())) / (others + len(right))
            more = _PICKED_WORTH * share_and_worth(right[picked], self.groups[picked])[1]
            accuracy, worth = (worth * accuracy + more * (1 - error)) / (worth + more), worth + more
            # The images that are left are the easier ones, and the interval holds for those too.
            best = 1 - (1 - accuracy) * min(1.0, mistakes / max(others * error, 1e-9))
        worth = _in_folds(worth)
        low = wilson(accuracy, worth)[0] * float(self.covered * (1 - self.foreign))
        return Estimate(accuracy, low, wilson(best, worth)[1], weights is None and not picked.any())

    def scores(self) -> dict[str, Any]:
        """`estimate`, under the keys of `evaluate`."""
        found, right = self.estimate(), self.right
        balanced, worth = share_and_worth(right, self.groups, 1 / self.labels.bincount()[self.labels])
        scores = {"accuracy": found.accuracy, "interval": [found.low, found.high]}
        scores["balanced_interval"] = list(wilson(balanced, _in_folds(worth)))
        return scores | ({} if found.is_plain else {"accuracy_on_labels": right.double().mean().item()})

    def counts(self, believed: Tensor) -> list[Count]:
        """Of the images that gave `believed`, which need not be the folder's."""
        weights, by_class = torch.where(self._picked(), _PICKED_IN_COUNTS, 1.0), self._class_weights(believed)
        weights = weights.double() * (1 if by_class is None else by_class)
        if len(weights):
            weights = weights * share_and_worth(self.right, self.groups)[1] / len(weights)
        seen = torch.zeros_like(believed, dtype=torch.double)
        seen.index_put_((self.probabilities.argmax(1), self.labels), weights, accumulate=True)
        return corrected_counts(believed, seen, float(self.foreign))

    def _picked(self) -> Tensor:
        """Which rows cannot be taken for a random sample."""
        if not (others := float(self.believed.sum())) or len(self.labels) < 2:
            return torch.zeros_like(self.drawn)
        confidence = self.probabilities.amax(1)
        gap = abs(float(confidence.mean()) - float(self.believed.trace()) / others)
        by_chance = _MARGIN + _ERRORS * float(confidence.std()) * (1 / len(confidence) + 1 / others) ** 0.5
        return ~self.drawn if self.drawn.any() or gap > by_chance else self.drawn

    def _class_weights(self, believed: Tensor) -> Tensor | None:
        """For each row, if the labels' classes clearly have other shares than the images'."""
        counts, images = self.labels.bincount(minlength=len(believed)), believed.sum(0).double()
        if self.drawn.any() or not (len(self.labels) and images.sum() > 0):
            return None
        shares = (counts + images * (counts > 0)) / (counts + images * (counts > 0)).sum()
        expected, freedom = len(self.labels) * shares[counts > 0], int((counts > 0).sum()) - 1
        # Pearson's statistic, against about its 99th percentile.
        if ((counts[counts > 0] - expected).square() / expected).sum() <= (freedom**0.5 + 1.6) ** 2:
            return None
        return shares[self.labels] * len(self.labels) / counts[self.labels]


def _in_folds(worth: float) -> float:
    return worth * max(_LEAST_WORTH, worth / (worth + _HALF_WORTH_AT))


def beliefs(probabilities: Tensor) -> Tensor:
    """`answer x class`: the sum of the probabilities of the images that got each answer."""
    sums = torch.zeros(probabilities.shape[1], probabilities.shape[1], dtype=torch.double)
    return sums.index_add_(0, probabilities.argmax(1), probabilities.double())
