"""A decoder of two warps: each from its own view, and where each part of one view lies in the other.

No other image takes part, so unlike a contrastive term it asks for nothing but the transformation.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops import reparameterized_gaussian_nll
from ..transforms import Pair
from ..transforms.two_views import Twice
from .backbones import Backbone, Trunk
from .decoder import Decoder, full_precision
from .matching import Describe, Matches, matching_loss, similarities
from .posterior import Posterior

_SIDE = 3
# Against 1 on the turn. A weight of 1 on the warp was worse.
_WARP_WEIGHT, _MATCHING_WEIGHT = 0.2, 0.5


@dataclass(frozen=True, kw_only=True)
class Guesses(Matches):
    """With the `2N` views' own warps, each decoded from its summary alone."""

    alone: Posterior


class OneViewLayer(Decoder):
    views = 1

    def loss(self, summaries: Tensor, posterior: Posterior, target: Tensor, noise: float) -> Tensor:
        """`-log q(target)`, with a variance of 1 for a point estimate.

        `noise` multiplies each value of the summaries by a Gaussian about 1 of that deviation. The decoded
        mean is then Gaussian too, so it is sampled instead (Kingma, Salimans and Welling, 2015).
        """
        if posterior.log_var is None:
            return Posterior(posterior.mean, torch.zeros_like(posterior.mean), posterior.logits).nll(target)
        if not noise or posterior.logits or self.bounded:
            return posterior.nll(target)
        with torch.autocast(target.device.type, enabled=False):
            variance = F.linear((noise * full_precision(summaries)).square(), self.head.weight.square())
        spread = (variance + 1e-12).log()
        total = reparameterized_gaussian_nll(
            posterior.mean, spread, target.to(spread.dtype), posterior.log_var, reduction="sum"
        )
        return total / len(target)


class ViewDecoder(Decoder):
    """Its last layer joins the two views' guesses with the matches, and teaches the encoder nothing."""

    def __init__(self, backbone: Backbone, transform: Twice, **options: bool | float) -> None:
        super().__init__(backbone.decoder_trunk(), transform, **options)  # type: ignore[arg-type]
        self.transform, width = transform, self.trunk.width
        self.alone = OneViewLayer(Trunk({}, width), transform.family, **options)  # type: ignore[arg-type]
        self.describe = Describe(backbone.out_channels, _SIDE)
        self.read = nn.Sequential(nn.Linear(_SIDE**4 + sum(self.columns), 2 * width), nn.ReLU(inplace=True))

    def forward(self, before: Tensor, after: Tensor) -> Guesses:
        both = torch.cat([before, after])
        summaries, (first, second) = self.trunk(both), self.describe(both).chunk(2)
        alone = self.alone._posterior(summaries)
        guesses = torch.cat([alone.mean, *(logits.softmax(1) for logits in alone.logits)], 1)
        evidence = torch.cat([*guesses.chunk(2), similarities(second, first).softmax(2).flatten(1)], 1)
        posterior = self._posterior(self.read(evidence.detach()))
        return Guesses(**vars(posterior), before=first, after=second, summaries=summaries, alone=alone)

    def loss(
        self, guesses: Guesses, pair: Pair, noise: float, likelihood_scale: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What the encoder learns the corners from, and its terms."""
        target, size = self.transform.split(pair.target), (pair.original.shape[2], pair.original.shape[3])
        warp = likelihood_scale * self.alone.loss(guesses.summaries, guesses.alone, target, noise)
        matching = matching_loss(guesses, pair.matrices, size, decoys=False)
        return _WARP_WEIGHT * warp + _MATCHING_WEIGHT * matching, {"warp": warp, "matching": matching}
