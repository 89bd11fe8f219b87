"""What the methods that learn from labels share."""

import copy
import math
from collections import OrderedDict
from typing import cast

import torch
from torch import Tensor, nn

from ..transforms import Preprocessing
from .backbones import Backbone, Trunk
from .base import Model


class Classifier(Model):
    """A `Model` that learns from labels. A subclass defines `forward`, and must set `classifier`.

    It takes the arguments of `Model`.

    Attributes:
        classifier: A module from the representation to `N x classes` logits.
        classes: The names of those columns, in a model that came from a run.

    Example:
        >>> class Plain(Classifier):
        ...     uses_unlabeled = False
        ...
        ...     def __init__(self, num_classes, backbone, preprocessing):
        ...         super().__init__(backbone, preprocessing)
        ...         last = nn.Linear(backbone.out_channels, num_classes)
        ...         self.classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)
        ...
        ...     def forward(self, images, labels):
        ...         logits = self.classifier(self.backbone(self.preprocessing.augment(images)))
        ...         return Output(nn.functional.cross_entropy(logits, labels))
        >>> Plain(5, Small(), Preprocessing()).eval().predict(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
    """

    uses_labels = True
    classifier: nn.Module
    classes: tuple[str, ...] = ()

    def predict(self, images: Tensor) -> Tensor:
        """`N x classes` probabilities for uint8 images, or float ones in [0, 1]."""
        return self.classifier(self.encode(images)).softmax(1)

    def top_layers(self) -> Trunk | None:
        trunk = getattr(self.classifier, "trunk", None)
        return trunk if isinstance(trunk, Trunk) else None

    def _run_every_layer(self, images: Tensor) -> Tensor:
        mean = super()._run_every_layer(images)
        if all(part is not self.top_layers() for part in self.classifier.children()):
            self.classifier(mean)
        return mean


class Averaged(Classifier):
    """`student` is trained. The encoder and classifier, which teach it and predict, average its weights."""

    trained_backbone = "student.0"

    def __init__(self, num_classes: int, backbone: Backbone, preprocessing: Preprocessing | None) -> None:
        super().__init__(copy.deepcopy(backbone), preprocessing)
        head = classifier_head(backbone.classifier_trunk(), num_classes)
        self.classifier = copy.deepcopy(head)
        self.requires_grad_(False)
        self.student = nn.Sequential(backbone, head)

    @torch.no_grad()
    def _teach(self, views: Tensor) -> Tensor:
        """Class probabilities. These views set the batch-norm statistics that `predict` uses.

        A whitening layer keeps the student's statistics. Where the images are all of much the same colours,
        its own would magnify their small differences far beyond what the student, whose views are recoloured,
        has learned to expect.
        """
        ours, students = self.backbone._whitening_norm(), cast(Backbone, self.student[0])._whitening_norm()
        if not self.training or ours is None or students is None:
            return self.classifier(self.backbone(views)).softmax(1)
        for buffer, theirs in zip(ours.buffers(), students.buffers(), strict=True):
            buffer.copy_(theirs)
        was_training = ours.training
        ours.eval()
        try:
            return self.classifier(self.backbone(views)).softmax(1)
        finally:
            ours.train(was_training)

    @torch.no_grad()
    def _follow_student(self, decay: float) -> None:
        teacher: list[Tensor] = [*self.backbone.parameters(), *self.classifier.parameters()]
        torch._foreach_lerp_(teacher, list(self.student.parameters()), 1 - decay)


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
