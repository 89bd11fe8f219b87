"""90% intervals for a share of right answers, and for counts that allow for the wrong ones."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_TAILS, _Z = (0.05, 0.95), 1.6449
# How many labels the classifier's own confidence is worth, for each class that it answers. And the share of
# all that evidence which the counts' intervals rely on, since mistakes come in clusters.
_CONFIDENCE_WORTH, _RELIED_ON = 25.0, 0.35
_DRAWS = 2000
_POSSIBLE_WORTHS = torch.tensor([4.0, 32.0, 64.0, 128.0], dtype=torch.double)


class Count(NamedTuple):
    """In images."""

    estimate: float
    low: int
    high: int


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's score interval, which holds for few images and for shares near 0 or 1."""
    if count <= 0:
        return 0.0, 1.0
    spare = _Z**2 / count
    reach = _Z * ((share * (1 - share) + spare / 4) / count) ** 0.5
    low, high = ((share + spare / 2 + side * reach) / (1 + spare) for side in (-1, 1))
    return max(0.0, min(low, share)), min(1.0, max(high, share))


def share_and_worth(
    right: Tensor, groups: Tensor | None = None, weights: Tensor | None = None
) -> tuple[float, float]:
    """The weighted share that is `right`, and how many independent images would tell as much.

    Images of one group tend to be right or wrong together (Korn and Graubard, 1998). -1 is no group.
    """
    if not len(right):
        return 0.0, 0.0
    right = right.double()
    weights = torch.ones_like(right) if weights is None else weights.double()
    share = float((weights * right).sum() / weights.sum())
    weights = weights / weights.sum()
    most = float(1 / weights.square().sum())
    if groups is None:
        return share, most
    numbers = torch.where(groups < 0, -1 - torch.arange(len(groups)), groups).unique(return_inverse=True)[1]
    if (count := int(numbers.max()) + 1) == len(right):
        return share, most
    fewest = float(1 / numbers.bincount(weights).square().sum())
    spread = float(numbers.bincount(weights * (right - share)).square().sum())
    if count < 2 or share in (0, 1):
        return share, fewest
    from scipy.special import stdtrit  # Here, since only groups need it.

    worth = min(most, share * (1 - share) / max(spread * count / (count - 1), 1e-12))
    return share, max(fewest, worth * float(_Z / stdtrit(count - 1, _TAILS[1])) ** 2)


def corrected_counts(believed: Tensor, seen: Tensor, unknown_share: float = 0.0) -> list[Count]:
    """How many images there are of each class. Both matrices are `answer x class`.

    `believed` sums the probabilities of the images that are counted, and `seen` counts the labels of others
    that the classifier had not learned. They are a Dirichlet's prior and evidence for what each answer really
    is. `unknown_share` of the images may be of any class, or of none.
    """
    answered, classes = believed.double().sum(1, keepdim=True), len(believed)
    prior = believed.double() / answered.clamp(min=1e-9)
    shares = _CONFIDENCE_WORTH * prior + seen
    worth = shares.sum(1, keepdim=True).clamp(min=1e-9)
    estimates = (answered * _real_shares(prior, seen.double())).sum(0).numpy()

    # With few labels, the confidence itself is in doubt.
    shares = (shares / worth).lerp(prior.new_tensor(1 / classes), 1 / (float(seen.sum()) + 2))
    mean, worth = answered * shares, _RELIED_ON * worth
    variance = mean * (1 - shares) * (worth + answered) / (worth + 1)
    kept, spread, named = mean.diag().numpy(), variance.diag().numpy(), answered.squeeze(1).numpy()
    rng = np.random.default_rng(0)

    def skewed(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        mean, variance = mean.clip(1e-9), variance.clip(1e-9)
        return rng.gamma(mean**2 / variance, variance / mean, (_DRAWS, classes))

    gained = skewed(mean.sum(0).numpy() - kept, variance.sum(0).numpy() - spread)
    low, high = np.quantile(named - skewed(named - kept, spread) + gained, _TAILS, axis=0)
    total = round(float(answered.sum()))
    low = np.floor(np.minimum((low - unknown_share * total).round(), estimates + 1e-3)).clip(0)
    high = np.ceil(np.maximum(high.round(), estimates - 1e-3)).clip(max=total)
    return [Count(float(a), int(b), int(c)) for a, b, c in zip(estimates, low, high, strict=True)]


def _real_shares(prior: Tensor, seen: Tensor) -> Tensor:
    """The Dirichlet's mean, averaged over what the confidence may be worth, by how well each explains `seen`.

    A few labels thus move a good classifier's counts little, and a biased one's much.
    """
    worths, tested = _POSSIBLE_WORTHS[:, None, None], seen.sum(1, keepdim=True)
    expected = worths * prior.lerp(prior.new_tensor(1 / len(prior)), 0.05)
    fits = ((expected + seen).lgamma() - expected.lgamma()).sum((1, 2))
    fits -= ((expected.sum(2, keepdim=True) + tested).lgamma() - expected.sum(2, keepdim=True).lgamma()).sum(
        (1, 2)
    )
    return (fits.softmax(0)[:, None, None] * (worths * prior + seen) / (worths + tested)).sum(0)
