"""AET with a contrastive term: features must tell which image a view is of, and how it was turned."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Preprocessing, ViewSampler
from .backbones import Backbone, Small
from .backbones.layers import average_to
from .base import Model, Output
from .decoder import full_precision
from .orientation import TURNS, face_one_way, relative_turn_loss

_HIDDEN, _PROJECTED = 256, 64


class ContrastiveAET(Model):
    """Draws two views of each image, matches them within the batch, and decodes their quarter turns.

    It is the default method without labels. Both heads read one view's pooled map. Call it on two or
    more `N x C x H x W` images, uint8 or float in [0, 1].

    Args:
        backbone: The network whose output is the representation. `Small()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.
        upright: Whether the images have a natural "up". If so, the two views share a turn, and it is decoded
            from each. If not, only the turn between them can be known: the decoder then learns an "up" of
            its own, and `encode` turns each image that way first.
        turn_weight: On the decoder's cross-entropy. The contrastive term has the weight 1. With 0 there
            is no decoder to go by, and `encode` turns nothing.
        temperature: Divides the cosine similarities in the contrastive term.
        smallest_area, color_strength, gray_share, antialias: Of the two views, as in `ViewSampler`.
        view_scale: The sides of the views that it trains on, as a fraction of the images'.
        head_pool: The side that the map is averaged down to for the two heads.
        voting_turns: Without an "up", how many of an image's turns are decoded to find which way it faces.
            Each costs a pass. Either way, all four turns of a square image get the same features.

    Example:
        >>> output = ContrastiveAET(upright=False)(torch.rand(4, 3, 32, 32))
        >>> sorted(output.terms)
        ['contrast', 'relative_turn']
    """

    turn_term = "turn"
    compares_images = True

    def __init__(
        self,
        backbone: Backbone | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        upright: bool = True,
        turn_weight: float = 2.0,
        temperature: float = 0.2,
        smallest_area: float = 0.3,
        color_strength: float = 0.5,
        gray_share: float = 0.1,
        antialias: bool = False,
        view_scale: float = 1.0,
        head_pool: int = 4,
        voting_turns: Literal[1, 4] = 4,
    ) -> None:
        if not (turn_weight >= 0 and temperature > 0):
            raise ValueError(
                f"turn_weight must be at least 0 and temperature positive, got {turn_weight}, {temperature}"
            )
        if voting_turns not in (1, TURNS):
            raise ValueError(f"voting_turns must be 1 or 4, got {voting_turns}")
        if head_pool < 1:
            raise ValueError(f"head_pool must be positive, got {head_pool}")
        super().__init__(Small() if backbone is None else backbone, preprocessing)
        self.sampler = ViewSampler(
            self.preprocessing,
            smallest_area=smallest_area,
            color_strength=color_strength,
            gray_share=gray_share,
            antialias=antialias,
            scale=view_scale,
        )
        self.upright, self.turn_weight, self.temperature = upright, turn_weight, temperature
        self.orienting_passes = voting_turns if not upright and turn_weight > 0 else 0
        self.head_pool = head_pool
        self.projector = _head(self.backbone.out_channels * head_pool**2, _PROJECTED)
        self.turn_decoder = _head(self.backbone.out_channels * head_pool**2, TURNS)

    def forward(self, images: Tensor) -> Output:
        count, device = len(images), images.device
        if count < 2:
            raise ValueError(f"a contrastive term needs at least two images in a batch, got {count}")
        turns = torch.randint(TURNS, (1 if self.upright else 2, count), device=device).expand(2, count)
        mirrored = self.sampler._draw_mirrored(2 * count, device).view(2, count)
        # One view at a time, since twice the batch no longer fits a CPU's cache.
        views = (
            self.sampler(images, turns=turns[i], mirrored=mirrored[i], dtype=self._dtype) for i in (0, 1)
        )
        pooled = torch.cat([self._pooled(view) for view in views])
        logits = full_precision(self.turn_decoder(pooled))
        if self.upright:
            name, turn = "turn", F.cross_entropy(logits, turns.flatten())
        else:
            name, turn = "relative_turn", relative_turn_loss(logits.view(2, count, TURNS), turns, mirrored)
        contrast = contrastive_loss(full_precision(self.projector(pooled)), self.temperature)
        terms = {"contrast": contrast} | ({name: turn} if self.turn_weight else {})
        return Output(contrast + self.turn_weight * turn, terms)

    def reusable_parts(self, same_transform: bool) -> dict[str, nn.Module]:
        return {"projector": self.projector, "turn_decoder": self.turn_decoder}

    def _pooled(self, views: Tensor) -> Tensor:
        return average_to(self.backbone(views), self.head_pool).flatten(1)

    def orient(self, views: Tensor) -> Tensor:
        if not self.turns_images:
            return views
        return face_one_way(views, lambda view: self.turn_decoder(self._pooled(view)), self.orienting_passes)


def contrastive_loss(projections: Tensor, temperature: float) -> Tensor:
    """SimCLR's NT-Xent (Chen and others, 2020). The rows' two halves are the two views."""
    rows = torch.arange(len(projections), device=projections.device)
    unit = F.normalize(projections)
    with torch.autocast(unit.device.type, enabled=False):
        similarities = unit @ unit.T / temperature
    return F.cross_entropy(
        similarities.masked_fill(rows == rows[:, None], -torch.inf), rows.roll(len(rows) // 2)
    )


def _head(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, _HIDDEN, bias=False),
        nn.BatchNorm1d(_HIDDEN),
        nn.ReLU(inplace=True),
        nn.Linear(_HIDDEN, outputs),
    )
