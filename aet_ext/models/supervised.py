"""Baselines that learn from labelled images alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..transforms import PairSampler, Preprocessing, Projective, Transformation
from .backbones import NIN, Backbone, Trunk
from .backbones.layers import dense
from .base import Output
from .classifier import Classifier, classifier_head


class Supervised(Classifier):
    """The baseline that uses labels alone: cross-entropy on randomly cropped and flipped images.

    Args:
        num_classes: How many classes there are, at least two.
        backbone: The network whose output is the representation. `NIN()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.
        hidden_layers: If not 0, that many fully connected layers take the place of the backbone's
            `classifier_trunk`. They need `preprocessing.size`.

    Example:
        >>> model, images = Supervised(10, Small()), torch.rand(4, 3, 32, 32)
        >>> model(images, torch.tensor([3, 1, 4, 1])).loss.backward()
        >>> model.eval().predict(images).shape
        torch.Size([4, 10])
    """

    uses_unlabeled = False

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        hidden_layers: int = 0,
    ) -> None:
        super().__init__(NIN() if backbone is None else backbone, preprocessing)
        trunk = self._dense_trunk(hidden_layers) if hidden_layers else self.backbone.classifier_trunk()
        self.classifier = classifier_head(trunk, num_classes)

    def forward(self, images: Tensor, labels: Tensor) -> Output:
        return Output(F.cross_entropy(self.classifier(self.backbone(self._augment(images))), labels))

    def _augment(self, images: Tensor) -> Tensor:
        return self.preprocessing.augment(images, dtype=self._dtype)

    def _dense_trunk(self, depth: int) -> Trunk:
        if depth < 0 or self.preprocessing.size is None:
            raise ValueError(
                "hidden_layers must be positive, and needs Preprocessing(size=...) for its width"
            )
        with torch.no_grad():
            features = self.eval().encode(torch.zeros(1, self.backbone.in_channels, *self.preprocessing.size))
        self.train()
        layers, width = dense(features.numel(), depth)
        return Trunk({"hidden": layers}, width)


class DAT(Supervised):
    """Data augmentation by transformations (section 6.2.2): the classifier trains on the warped images.

    Args:
        num_classes: How many classes there are, at least two.
        backbone: The network whose output is the representation. `NIN()` by default.
        transform: The family that transformations are drawn from. `Projective()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.

    Example:
        >>> model, images = DAT(10, Small(), Affine(degrees=15)), torch.rand(4, 3, 32, 32)
        >>> model(images, torch.tensor([3, 1, 4, 1])).loss.backward()
        >>> model.eval().predict(images).shape
        torch.Size([4, 10])
    """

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
