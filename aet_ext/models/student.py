"""Distillation (Hinton, Vinyals and Dean, 2015): a network learns another run's answers for each image.

The teacher sees each image once, as it is, which is what makes a slow one affordable. The student has to give
the same answers for changed views.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Preprocessing, ViewSampler
from .backbones import Backbone, Trunk
from .base import Model, Output
from .classifier import Classifier, classifier_head
from .decoder import full_precision
from .orientation import TURNS

# How many principal components of the teacher's features are learned.
TAUGHT_FEATURES = 64


class Student(Model):
    """Learns the directions of a teacher's features. `forward` takes images, and a row of those for each."""

    uses_teacher = True

    def __init__(
        self,
        backbone: Backbone,
        *,
        preprocessing: Preprocessing,
        upright: bool = True,
        smallest_area: float = 0.6,
        color_strength: float = 0.1,
        antialias: bool = False,
    ) -> None:
        super().__init__(backbone, preprocessing)
        self.upright = upright
        self.sampler = ViewSampler(
            preprocessing,
            smallest_area=smallest_area,
            color_strength=color_strength,
            gray_share=0,
            antialias=antialias,
        )
        self.trunk = backbone.classifier_trunk()
        self.projector = nn.Linear(self.trunk.width, TAUGHT_FEATURES)

    def forward(self, images: Tensor, answers: Tensor) -> Output:
        return Output(self._distance(self._summarise(images), answers))

    def top_layers(self) -> Trunk | None:
        return self.trunk

    def _summarise(self, images: Tensor) -> Tensor:
        turns = None if self.upright else torch.randint(TURNS, (len(images),), device=images.device)
        trunk = self.top_layers()
        assert trunk is not None
        return trunk(self.backbone(self.sampler(images, turns=turns, dtype=self._dtype)))

    def _distance(self, summaries: Tensor, features: Tensor) -> Tensor:
        return 1 - F.cosine_similarity(full_precision(self.projector(summaries)), features).mean()


class StudentClassifier(Student, Classifier):
    """Learns the teacher's probabilities too, which follow the features in each row."""

    uses_labels = False

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone,
        *,
        preprocessing: Preprocessing,
        upright: bool = True,
        smallest_area: float = 0.6,
        color_strength: float = 0.1,
        antialias: bool = False,
        feature_weight: float = 2.0,
    ) -> None:
        if not feature_weight >= 0:
            raise ValueError(f"feature_weight cannot be negative, got {feature_weight}")
        super().__init__(
            backbone,
            preprocessing=preprocessing,
            upright=upright,
            smallest_area=smallest_area,
            color_strength=color_strength,
            antialias=antialias,
        )
        self.classifier, self.feature_weight = classifier_head(self.trunk, num_classes), feature_weight
        del self.trunk

    def forward(self, images: Tensor, answers: Tensor) -> Output:
        summaries = self._summarise(images)
        logits = full_precision(self.classifier.get_submodule("linear")(summaries))
        terms = {
            "classes": F.cross_entropy(logits, answers[:, TAUGHT_FEATURES:]),
            "features": self._distance(summaries, answers[:, :TAUGHT_FEATURES]),
        }
        return Output(terms["classes"] + self.feature_weight * terms["features"], terms)

    top_layers = Classifier.top_layers
