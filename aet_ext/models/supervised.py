"""Baselines that learn from labelled images alone."""

import torch.nn.functional as F
from torch import Tensor

from ..transforms import PairSampler, Preprocessing, Projective, Transformation
from .backbones import NIN, Backbone
from .base import Output
from .classifier import Classifier, classifier_head
from .encoder import Encoder


class Supervised(Classifier):
    """Cross-entropy on randomly cropped and flipped images."""

    uses_unlabeled = False

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone | None = None,
        *,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__(Encoder(NIN() if backbone is None else backbone), preprocessing)
        self.classifier = classifier_head(self._backbone, num_classes)

    def forward(self, images: Tensor, labels: Tensor) -> Output:
        return Output(F.cross_entropy(self.classifier(self._backbone(self._augment(images))), labels))

    def _augment(self, images: Tensor) -> Tensor:
        return self.preprocessing.augment(images, dtype=self._dtype)


class DAT(Supervised):
    """Data augmentation by transformations (section 6.2.2): the classifier trains on the warped images."""

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone | None = None,
        transform: Transformation | None = None,
        *,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__(num_classes, backbone, preprocessing=preprocessing)
        self.sampler = PairSampler(Projective() if transform is None else transform, self.preprocessing)

    def _augment(self, images: Tensor) -> Tensor:
        return self.sampler(images, dtype=self._dtype).transformed
