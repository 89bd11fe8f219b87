"""What the methods with a student and a teacher share."""

import copy
from typing import cast

import torch
from torch import Tensor, nn

from ..transforms import Preprocessing
from .backbones import Backbone
from .classifier import Classifier, classifier_head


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
