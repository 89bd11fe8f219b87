"""SAT (section 4 of the paper)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Preprocessing, Transformation
from ..transforms.two_views import TwoViewSampler
from .autoencoding import Autoencoder, Decoding
from .backbones import Backbone, Conv13
from .base import Output
from .batch_norm import momentum
from .classifier import Classifier, Ramp, classifier_head, join
from .orientation import TURNS


class SAT(Autoencoder, Classifier):
    """Decodes transformations on all images, and learns labels from those that have one.

    Labelled and unlabelled images share one batch, and so one set of batch statistics. The transformed
    images have their own, and leave the encoder's running statistics alone: `predict` never sees one.

    `AET` and `AVT` explain the arguments that are not listed here.

    Args:
        num_classes: How many classes there are, at least two.
        backbone: The network whose output is the representation. `Conv13()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. By default it is
            `Preprocessing(padding=2)`.
        variational: True builds on AVT. False builds on AET, and then AVT's own four arguments must be
            left as they are.
        label_weight: The paper's lambda, on the cross-entropy. The paper does not give its value.
        entropy_weight: On the entropy of unlabelled images' predictions (EntMin). 0 turns it off.
        entropy_ramp: The fraction of training over which that weight rises. It needs `after_step` calls.
        draws: How many samples of the representation the classifier sees the average of, in training.

    Example:
        >>> model = SAT(10, Small())
        >>> unlabeled, labeled = torch.rand(8, 3, 32, 32), torch.rand(4, 3, 32, 32)
        >>> output = model(unlabeled, labeled, torch.tensor([3, 1, 4, 1]))
        >>> sorted(output.terms)
        ['entropy', 'labels', 'transformation']
    """

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone | None = None,
        transform: Transformation | None = None,
        decoder: nn.Module | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        variational: bool = True,
        label_weight: float = 1.0,
        entropy_weight: float = 0.1,
        entropy_ramp: float = 0.0,
        draws: int = 5,
        noise_scale: float = 1.0,
        log_var_scale: float = 1.0,
        variance_floor: float = 0.0,
        likelihood_scale: float = 1.0,
        decoding: Decoding = "paper",
        upright: bool = True,
        turn_weight: float = 0.0,
        corner_weight: float = 1.0,
        smallest_area: float = 1.0,
        color_strength: float = 0.0,
        gray_share: float = 0.0,
        view_scale: float = 1.0,
    ) -> None:
        if not (label_weight > 0 and draws >= 0):
            raise ValueError(
                f"label_weight must be positive and draws at least 0, got {label_weight}, {draws}"
            )
        if not variational and (noise_scale, log_var_scale, variance_floor, likelihood_scale) != (1, 1, 0, 1):
            raise ValueError(
                "the settings of noise, variance and likelihood apply only with variational=True"
            )
        self.variational = variational  # First, since it decides what is built.
        super().__init__(
            Conv13() if backbone is None else backbone,
            transform,
            decoder,
            preprocessing=preprocessing or Preprocessing(padding=2),
            noise_scale=noise_scale,
            log_var_scale=log_var_scale,
            variance_floor=variance_floor,
            likelihood_scale=likelihood_scale,
            decoding=decoding,
            upright=upright,
            turn_weight=turn_weight,
            corner_weight=corner_weight,
            smallest_area=smallest_area,
            color_strength=color_strength,
            gray_share=gray_share,
            view_scale=view_scale,
        )
        self.classifier = classifier_head(self.backbone.classifier_trunk(), num_classes)
        self.label_weight, self.draws = label_weight, draws
        self.entropy = Ramp(entropy_weight, entropy_ramp)

    def forward(self, unlabeled: Tensor | None, labeled: Tensor, labels: Tensor) -> Output:
        """With `unlabeled=None`, this is the paper's fully supervised model."""
        images, count = join(unlabeled, labeled, labels), len(labels)
        turns, classified = None, len(images)
        if not self.upright:
            turns = torch.randint(TURNS, (len(images),), device=images.device)
        elif self._turns_pairs:
            # In equal blocks, since the classifier must see only the images that stay upright.
            rest = len(images) - count
            turns = torch.arange(rest, device=images.device) * TURNS // max(rest, 1)
            classified = count + math.ceil(rest / TURNS)
        pair = self._draw_pair(images, turns)
        before = self.encoder(pair.original)
        with momentum(self.encoder, 0.0):
            after = self.encoder(pair.transformed)
        decoded = self._decode(pair, turns, before, after)

        alike = (before, after) if isinstance(self.sampler, TwoViewSampler) else (before,)
        seen = [each.sample(self.draws if self.training else 0)[:classified] for each in alike]
        logits = self.classifier(torch.cat(seen)).unflatten(0, (len(alike), -1))
        known, guessed = (part.flatten(0, 1) for part in logits.tensor_split([count], 1))
        terms = {"transformation": decoded.loss, "labels": F.cross_entropy(known, labels.repeat(len(alike)))}
        terms |= decoded.terms
        loss = terms["transformation"] + self.label_weight * terms["labels"]
        if self.entropy.final and len(guessed):
            terms["entropy"] = F.cross_entropy(guessed, guessed.softmax(1))
            loss = loss + self.entropy.weight * terms["entropy"]
        return Output(loss, terms, decoded.posterior, pair)

    def after_step(self, progress: float) -> None:
        self.entropy.move_to(progress)
