"""What the methods with a student and a teacher share."""

import copy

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
        """Class probabilities. These views alone set the batch-norm statistics that `predict` uses."""
        return self.classifier(self.backbone(views)).softmax(1)

    @torch.no_grad()
    def _follow_student(self, decay: float) -> None:
        teacher: list[Tensor] = [*self.backbone.parameters(), *self.classifier.parameters()]
        torch._foreach_lerp_(teacher, list(self.student.parameters()), 1 - decay)
