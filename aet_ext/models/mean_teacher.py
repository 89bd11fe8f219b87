"""Mean Teacher (Tarvainen and Valpola, 2017), the paper's semi-supervised rival."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..transforms import Preprocessing
from .backbones import Backbone, Conv13
from .base import Output
from .classifier import Averaged, Ramp, join


class MeanTeacher(Averaged):
    """A student learns the labels, and to agree with a running average of itself, which is what predicts.

    The average moves in `after_step`, so a training loop must call that.

    Args:
        num_classes: How many classes there are, at least two.
        backbone: The network whose output is the representation. `Conv13()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. By default it is
            `Preprocessing(padding=2)`.
        consistency_weight: On the mean squared difference between the two networks' probabilities.
        consistency_ramp: The fraction of training over which that weight rises.
        decay: How much of the average's weights each step keeps.
        ramp_decay: Takes the place of `decay` during the ramp.
        input_noise: The standard deviation of Gaussian noise on each network's normalised input.

    Example:
        >>> model = MeanTeacher(10, Small())
        >>> unlabeled, labeled = torch.rand(8, 3, 32, 32), torch.rand(4, 3, 32, 32)
        >>> output = model(unlabeled, labeled, torch.tensor([3, 1, 4, 1]))
        >>> model.after_step(0.01)  # after the optimiser's step
        >>> sorted(output.terms)
        ['consistency', 'labels']
    """

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        consistency_weight: float = 100.0,
        consistency_ramp: float = 0.25,
        decay: float = 0.999,
        ramp_decay: float = 0.99,
        input_noise: float = 0.15,
    ) -> None:
        if not (0 <= decay < 1 and 0 <= ramp_decay < 1):
            raise ValueError(f"decay and ramp_decay must be in [0, 1), got {decay} and {ramp_decay}")
        if not input_noise >= 0:
            raise ValueError(f"input_noise must be at least 0, got {input_noise}")
        backbone = Conv13() if backbone is None else backbone
        super().__init__(num_classes, backbone, preprocessing or Preprocessing(padding=2))
        self.consistency = Ramp(consistency_weight, consistency_ramp)
        self.decay, self.ramp_decay, self.input_noise = decay, ramp_decay, input_noise

    def forward(self, unlabeled: Tensor | None, labeled: Tensor, labels: Tensor) -> Output:
        images = join(unlabeled, labeled, labels)
        logits = self.student(self._perturb(images))
        taught = self._teach(self._perturb(images))
        terms = {
            "labels": F.cross_entropy(logits[: len(labels)], labels),
            "consistency": F.mse_loss(logits.softmax(1), taught),
        }
        return Output(terms["labels"] + self.consistency.weight * terms["consistency"], terms)

    def after_step(self, progress: float) -> None:
        self.consistency.move_to(progress)
        self._follow_student(self.ramp_decay if progress < self.consistency.length else self.decay)

    def _perturb(self, images: Tensor) -> Tensor:
        views = self.preprocessing.augment(images, dtype=self._dtype)
        return views + self.input_noise * torch.randn_like(views) if self.input_noise else views
