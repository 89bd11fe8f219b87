"""FixMatch (Sohn and others, 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from aet_ext.models import Backbone, Output
from aet_ext.models.classifier import Classifier, classifier_head, join
from aet_ext.transforms import Preprocessing

from .rand_augment import cut_out, rand_augment


class FixMatch(Classifier):
    """Learns, on a strongly augmented image, the class that it is sure of on a weakly augmented one.

    It predicts with its last weights and keeps no average of them, since the study's rates fall to zero.

    Args:
        threshold: The probability from which a guess counts as a label.
        operations: How many of RandAugment's each image gets.
        cutout: The largest side of the grey patch, as a fraction of the image's.
    """

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone,
        *,
        preprocessing: Preprocessing,
        threshold: float = 0.95,
        unlabeled_weight: float = 1.0,
        operations: int = 2,
        cutout: float = 0.5,
    ) -> None:
        if not (0 <= threshold <= 1 and 0 <= cutout <= 1 and unlabeled_weight >= 0 and operations >= 0):
            raise ValueError("expected threshold and cutout in [0, 1], and no negative weight or operations")
        super().__init__(backbone, preprocessing)
        self.classifier = classifier_head(backbone.classifier_trunk(), num_classes)
        self.threshold, self.unlabeled_weight = threshold, unlabeled_weight
        self.operations, self.cutout = operations, cutout

    def forward(self, unlabeled: Tensor, labeled: Tensor, labels: Tensor) -> Output:
        with torch.no_grad():
            confidence, guesses = self._logits(unlabeled).softmax(1).max(1)
        strong = cut_out(rand_augment(unlabeled, self.operations), self.cutout)
        known, unknown = self._logits(join(strong, labeled, labels)).split([len(labeled), len(unlabeled)])
        sure = (confidence >= self.threshold).float()
        terms = {
            "labels": F.cross_entropy(known, labels),
            "guesses": (sure * F.cross_entropy(unknown, guesses, reduction="none")).mean(),
            "share_sure": sure.mean(),
        }
        return Output(terms["labels"] + self.unlabeled_weight * terms["guesses"], terms)

    def _logits(self, images: Tensor) -> Tensor:
        return self.classifier(self.backbone(self.preprocessing.augment(images)))
