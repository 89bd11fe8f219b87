"""A decoder that finds where each part of the warped image came from, and reads the warp off those matches.

Against the paper's decoder it gives the encoder a target for every cell of the map. Decoys from other images
keep the task from being solved by edges alone, as in dense contrastive learning (Wang and others, 2021).
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Transformation
from ..transforms._geometry import adjugate, project
from .backbones import Backbone
from .backbones.layers import average_to, conv
from .decoder import Decoder, full_precision
from .posterior import Posterior

_SIDE, _HIDDEN, _DESCRIBED = 4, 128, 32
_TEMPERATURE, _DECOYS = 0.2, 256


@dataclass(frozen=True, kw_only=True)
class Matches(Posterior):
    """With each view's `N x cells x D` unit descriptors, and the trunk's `2N x width` summaries."""

    before: Tensor
    after: Tensor
    summaries: Tensor


class Describe(nn.Sequential):
    """From maps to `N x cells x D` unit descriptors, for `side` x `side` cells."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__(conv(channels, _HIDDEN, 1), nn.Conv2d(_HIDDEN, _DESCRIBED, 1))
        self.side = side

    def forward(self, maps: Tensor) -> Tensor:
        cells = super().forward(average_to(maps, self.side))
        return F.normalize(full_precision(cells).flatten(2).mT, dim=2)


class MatchingDecoder(Decoder):
    """The paper's decoder, whose last layer also sees how likely each cell is to have come from each."""

    def __init__(self, backbone: Backbone, transform: Transformation, **options: bool | float) -> None:
        super().__init__(backbone.decoder_trunk(), transform, **options)  # type: ignore[arg-type]
        self.describe = Describe(backbone.out_channels, _SIDE)
        self.read = nn.Sequential(nn.Linear(_SIDE**4, 2 * self.trunk.width), nn.ReLU(inplace=True))

    def forward(self, before: Tensor, after: Tensor) -> Matches:
        both = torch.cat([before, after])
        first, second = self.describe(both).chunk(2)
        evidence = self.read(similarities(second, first).softmax(2).flatten(1))
        return Matches(
            **vars(self._posterior(evidence)), before=first, after=second, summaries=self.trunk(both)
        )


def matching_loss(matches: Matches, matrices: Tensor, size: tuple[int, int], *, decoys: bool) -> Tensor:
    """The cross-entropy of each cell's true source, over the cells whose source is in the picture."""
    count, cells, device = *matches.before.shape[:2], matrices.device
    shares, inside = sources(matrices, size, math.isqrt(cells))
    within = similarities(matches.after, matches.before)
    total = within.logsumexp(2)
    if decoys:
        drawn = torch.randint(count * cells, (_DECOYS,), device=device)
        own = drawn // cells == torch.arange(count, device=device)[:, None]
        others = similarities(matches.after, matches.before.flatten(0, 1)[drawn])
        total = torch.logaddexp(total, others.masked_fill(own[:, None], -1e4).logsumexp(2))
    losses = total - (within * shares).sum(2)
    return (losses * inside).sum() / inside.sum().clamp(min=1)


def sources(matrices: Tensor, size: tuple[int, int], side: int) -> tuple[Tensor, Tensor]:
    """Each warped cell's bilinear shares of the original's, `N x cells x cells`, and whether it has any."""
    places = (torch.arange(side, device=matrices.device) + 0.5) / side
    y, x = (each.flatten() for each in torch.meshgrid(places, places, indexing="ij"))
    across, down = project(adjugate(matrices), torch.stack([x * size[1], y * size[0]], 1) - 0.5).unbind(2)
    found = torch.stack([(down + 0.5) / size[0], (across + 0.5) / size[1]]).nan_to_num(-1.0).clamp(-1, 2)
    rows, columns = F.normalize((1 - (found[..., None] - places).abs() * side).relu(), p=1, dim=3)
    return (rows[..., None] * columns[..., None, :]).flatten(2), ((found > 0) & (found < 1)).all(0)


def similarities(queries: Tensor, keys: Tensor) -> Tensor:
    return full_precision(queries / _TEMPERATURE @ keys.mT)
