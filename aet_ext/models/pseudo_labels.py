"""SAT with pseudo-labels: a teacher's confident guesses stand in for the missing labels."""

import dataclasses
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops import warp_perspective
from ..transforms import Preprocessing, QuarterTurn, ViewSampler
from ..transforms._geometry import constant
from .backbones import Backbone, Small
from .base import Output
from .classifier import Averaged, check_batches
from .orientation import TURNS

# Of the running mean of the teacher's probabilities, a step.
_SHARES_DECAY = 0.95
_TURNED_SHARE, _TURN_WEIGHT = 0.25, 1.0


class PseudoLabelSAT(Averaged):
    """Learns the labels, pseudo-labels on most unlabelled images, and the quarter turns of the rest.

    It is the default method with labels. The teacher, which makes the pseudo-labels and is what predicts, is
    a running average of the student. It moves in `after_step`, so a training loop must call that. The student
    sees strongly changed views of the unlabelled images, of which a batch needs two or more.

    Args:
        num_classes: How many classes there are, at least two.
        backbone: The network whose output is the representation. `Small()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.
        upright: Whether the images have a natural "up". If not, a turn cannot be decoded and does not change
            the class: all the student's views are turned at random, and all unlabelled ones get a
            pseudo-label.
        threshold: The probability from which a pseudo-label counts.
        guess_weight: On the pseudo-labels' cross-entropy. The labels' has the weight 1.
        turned_share: The share of each unlabelled batch that is turned and decoded, with no pseudo-label.
        turn_weight: On the decoder's cross-entropy.
        decay: How much of the teacher's weights each step keeps.
        smallest_area, color_strength, gray_share, cutout, antialias: Of the strong views, as in
            `ViewSampler`.
        class_shares: How common each class is among the unlabelled images. By default, as among the labels.

    Example:
        >>> model = PseudoLabelSAT(10)
        >>> unlabeled, labeled = torch.rand(8, 3, 32, 32), torch.rand(4, 3, 32, 32)
        >>> output = model(unlabeled, labeled, torch.tensor([3, 1, 4, 1]))
        >>> output.loss.backward()
        >>> model.after_step(0.01)  # after the optimiser's step
        >>> model.eval().predict(unlabeled).shape
        torch.Size([8, 10])
    """

    gauges = {"share_sure": "Pseudo-labels sure enough to learn from"}
    turn_term = "turn"
    label_counts: Tensor
    guess_shares: Tensor

    def __init__(
        self,
        num_classes: int,
        backbone: Backbone | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        upright: bool = True,
        threshold: float = 0.7,
        guess_weight: float = 1.0,
        turned_share: float = _TURNED_SHARE,
        turn_weight: float = _TURN_WEIGHT,
        decay: float = 0.98,
        smallest_area: float = 0.5,
        color_strength: float = 0.5,
        gray_share: float = 0.1,
        cutout: float = 0.5,
        antialias: bool = False,
        class_shares: tuple[float, ...] | None = None,
    ) -> None:
        for name, value in (("threshold", threshold), ("turned_share", turned_share), ("decay", decay)):
            if not 0 <= value < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, got {value}")
        if not (guess_weight >= 0 and turn_weight >= 0):
            raise ValueError(
                f"guess_weight and turn_weight cannot be negative, got {guess_weight} and {turn_weight}"
            )
        if not upright and (turned_share, turn_weight) != (_TURNED_SHARE, _TURN_WEIGHT):
            raise ValueError("turned_share and turn_weight do nothing unless upright: no turn is decoded")
        if class_shares is not None and (len(class_shares) != num_classes or not min(class_shares) > 0):
            raise ValueError(f"class_shares must be {num_classes} positive numbers, got {class_shares}")
        super().__init__(num_classes, Small() if backbone is None else backbone, preprocessing)
        self.sampler = ViewSampler(
            self.preprocessing,
            smallest_area=smallest_area,
            color_strength=color_strength,
            gray_share=gray_share,
            cutout=cutout,
            antialias=antialias,
        )
        self._unshifted = dataclasses.replace(self.preprocessing, padding=0)
        self.upright, self.turned_share = upright, turned_share if upright else 0.0
        self.threshold, self.decay = threshold, decay
        self.guess_weight, self.turn_weight = guess_weight, turn_weight
        width = self.classifier.get_parameter("linear.weight").shape[1]
        self.turn_decoder = nn.Linear(width, TURNS) if self.turned_share else None
        self.register_buffer("label_counts", torch.ones(num_classes, dtype=torch.int64))
        self.class_shares = None if class_shares is None else tuple(class_shares)
        self.register_buffer("guess_shares", torch.full((num_classes,), 1 / num_classes))

    def forward(self, unlabeled: Tensor, labeled: Tensor, labels: Tensor) -> Output:
        check_batches(unlabeled, labeled, labels)
        if (count := 0 if unlabeled is None else len(unlabeled)) < 2:
            raise ValueError(f"expected at least two unlabelled images in a batch, got {count}")
        # Rounded up, yet leaving one to guess at, so that every step has every term.
        turned = min(math.ceil(self.turned_share * count), count - 1)
        guessed = count - turned
        turns = torch.randint(TURNS, (turned,), device=unlabeled.device)
        weak = self.preprocessing.augment(labeled, dtype=self._dtype)
        strong = self.sampler(unlabeled, turns=F.pad(turns, (guessed, 0)), dtype=self._dtype)
        views = torch.cat([weak, strong])
        if not self.upright:
            matrices, _ = QuarterTurn().draw(
                len(views), (views.shape[2], views.shape[3]), device=views.device
            )
            views = warp_perspective(views, matrices, padding="border", validate=False)
        backbone, trunk, linear = map(self.student.get_submodule, ("0", "1.trunk", "1.linear"))
        to_classify, on_turned = trunk(backbone(views)).split([len(labels) + guessed, turned])
        on_labeled, on_guessed = linear(to_classify).split([len(labels), guessed])

        terms = {"labels": F.cross_entropy(on_labeled, labels)}
        confidence, guesses = self._guess(unlabeled[:guessed], labels).max(1)
        sure = (confidence >= self.threshold).to(confidence.dtype)
        terms["guesses"] = (sure * F.cross_entropy(on_guessed, guesses, reduction="none")).mean()
        terms["share_sure"] = sure.mean()
        loss = terms["labels"] + self.guess_weight * terms["guesses"]
        if self.turn_decoder is not None:
            terms["turn"] = F.cross_entropy(self.turn_decoder(on_turned), turns)
            loss = loss + self.turn_weight * terms["turn"]
        return Output(loss, terms)

    def reusable_parts(self, same_transform: bool) -> dict[str, nn.Module]:
        return {} if self.turn_decoder is None else {"turn_decoder": self.turn_decoder}

    def after_step(self, progress: float) -> None:
        self._follow_student(self.decay)

    def _guess(self, images: Tensor, labels: Tensor) -> Tensor:
        """The teacher's probabilities, reweighted towards the classes' shares (Berthelot and others, 2020).

        Left alone, the classes that are learned first would take over the guesses.
        """
        views = self._unshifted.augment(images, dtype=self._dtype)
        probabilities = self._teach(views).to(self.guess_shares.dtype)
        if self.training:
            self.label_counts.index_add_(0, labels, torch.ones_like(labels))
            self.guess_shares.lerp_(probabilities.mean(0), 1 - _SHARES_DECAY)
        wanted = (
            self.label_counts if self.class_shares is None else constant(self.class_shares, images.device)
        )
        return F.normalize(probabilities * wanted / self.guess_shares.clamp(min=1e-12), p=1)
