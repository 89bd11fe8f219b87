"""What the methods that learn from labels share."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from .backbones import Trunk
from .base import Model


class Classifier(Model):
    """A model with a `classifier` on its representation. A loaded run names its outputs in `classes`."""

    uses_labels = True
    classifier: nn.Sequential
    classes: tuple[str, ...] = ()

    def predict(self, images: Tensor) -> Tensor:
        """`N x classes` probabilities for uint8 images, or float ones in [0, 1]."""
        return self.classifier(self.encode(images)).softmax(1)

    def _trunk(self) -> Trunk | None:
        trunk = self.classifier.trunk
        return trunk if isinstance(trunk, Trunk) else None


def classifier_head(trunk: Trunk, num_classes: int) -> nn.Sequential:
    if num_classes < 2:
        raise ValueError(f"a classifier needs at least two classes, got {num_classes}")
    return nn.Sequential(OrderedDict(trunk=trunk, linear=nn.Linear(trunk.width, num_classes)))


def join(unlabeled: Tensor | None, labeled: Tensor, labels: Tensor) -> Tensor:
    """One batch, the labelled images first."""
    check_batches(unlabeled, labeled, labels)
    return labeled if unlabeled is None else torch.cat([labeled, unlabeled])


def check_batches(unlabeled: Tensor | None, labeled: Tensor, labels: Tensor) -> None:
    if labels.shape != labeled.shape[:1] or not len(labels):
        raise ValueError(
            "expected one or more labelled images with one label each, "
            f"got images {tuple(labeled.shape)} and labels {tuple(labels.shape)}"
        )
    if unlabeled is None:
        return
    # Joining uint8 to float would promote it without scaling it.
    if unlabeled.dtype != labeled.dtype or unlabeled.shape[1:] != labeled.shape[1:]:
        raise ValueError(
            f"unlabelled and labelled images must be alike, got {unlabeled.dtype} {tuple(unlabeled.shape)} "
            f"and {labeled.dtype} {tuple(labeled.shape)}"
        )


class Ramp(nn.Module):
    """A weight that rises as `exp(-5 (1 - t)^2)` over the first `length` of training (Laine and Aila, 2017).

    It is a buffer, so that checkpoints keep it and a captured graph sees it change.
    """

    weight: Tensor

    def __init__(self, final: float, length: float) -> None:
        super().__init__()
        if not (final >= 0 and 0 <= length <= 1):
            raise ValueError(f"a weight must be at least 0 and its ramp in [0, 1], got {final} and {length}")
        self.final, self.length = final, length
        self.register_buffer("weight", torch.zeros(()))
        self.move_to(0.0)

    def move_to(self, progress: float) -> None:
        left = 1 - progress / self.length if progress < self.length else 0.0
        self.weight.fill_(self.final * math.exp(-5 * left**2))
