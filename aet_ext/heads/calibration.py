"""Making confidence mean what it says, and measuring whether it does."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._support import messages

FEWEST_LABELS = 10
_BINS = 10
_SCALES, _WRONG_SHARE, _BADLY_LEARNED = torch.logspace(-1, 1.5, 26), 0.1, 0.12


class Bin(NamedTuple):
    confidence: float
    accuracy: float
    images: int


def fit_scale(logits: Tensor, labels: Tensor) -> float:
    """The factor on `logits`, from labels that their fit did not see, that makes the labels most likely.

    This is temperature scaling (Guo and others, 2017). Half a mistake is added, or a few labels that all came
    out right would ask for certainty.
    """
    logits = (logits - logits.mean(1, keepdim=True)).double()
    rows = torch.arange(len(labels))
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    target = logits[rows, labels].lerp(rival, 0.5 / (len(labels) + 1)).mean()
    # The loss is convex in the factor, so its slope changes sign once.
    typical = float(logits.std().clamp(min=1e-12))
    low, high = 1e-2 / typical, 1e3 / typical
    for _ in range(30):
        middle = (low * high) ** 0.5
        if ((middle * logits).softmax(1) * logits).sum(1).mean() < target:
            low = middle
        else:
            high = middle
    return high


def enough_to_calibrate(count: int) -> bool:
    """Says so if not."""
    if count < FEWEST_LABELS:
        messages.warn(
            f"confidence is not calibrated: that takes {FEWEST_LABELS} labels that the fit did not see, "
            f"and there were {count}"
        )
    return count >= FEWEST_LABELS


def reliability(confidence: Tensor, right: Tensor) -> list[Bin]:
    """The mean confidence and the accuracy in each tenth of the scale that holds any images."""
    numbers = (confidence * _BINS).long().clamp(max=_BINS - 1)
    members = [numbers == number for number in numbers.unique()]
    return [
        Bin(confidence[rows].double().mean().item(), right[rows].double().mean().item(), int(rows.sum()))
        for rows in members
    ]


def calibration_error(bins: list[Bin]) -> float:
    """The expected calibration error: how far confidence is from accuracy, on average."""
    return sum(abs(each.confidence - each.accuracy) * each.images for each in bins) / sum(
        each.images for each in bins
    )


def chance_of_wrong_label(logits: Tensor, labels: Tensor) -> Tensor:
    """The probability that each label is wrong, from the logits of a fit that had not learned it.

    A tenth of the labels is taken to be any other class by accident. The temperature is fitted on that
    footing, since the wrong labels would otherwise raise it.
    """
    rivals, rows = logits.shape[1] - 1, torch.arange(len(labels))
    chances = torch.stack([(scale * logits).softmax(1)[rows, labels] for scale in _SCALES])
    # A class that few other labels describe may have been learned badly.
    chances = chances.lerp(torch.ones(()), _BADLY_LEARNED / (labels.bincount()[labels] - 1).clamp(min=1) ** 2)
    wrong = _WRONG_SHARE * (1 - chances) / rivals
    either = wrong + (1 - _WRONG_SHARE) * chances
    return (wrong / either)[(either.log().sum(1) - _SCALES.log().square() / 2).argmax()]
