"""The paper's decoder: shared layers on each representation, then one linear layer on both.

The linear decoder is that layer alone.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Transformation
from .backbones import Backbone, Trunk
from .backbones.layers import AverageTo, averaging
from .encoder import Representation
from .posterior import Posterior

_SIDE = 4


class Decoder(nn.Module):
    """Takes the two representations to a `Posterior` over `transform`'s targets.

    Args:
        trunk: Applied to each representation, as from a backbone's `decoder_trunk()`.
        transform: The family to decode. It decides how many outputs there are.
        variance: Whether to predict a log-variance, as AVT does.
        log_var_scale: A factor on the predicted log-variance. A small one keeps the variance near 1.
        variance_floor: Added to the variance, which bounds the likelihood.

    Example:
        >>> decoder = Decoder(Small().decoder_trunk(), Affine(), variance=False)
        >>> before, after = torch.randn(2, 4, 64, 8, 8)
        >>> decoder(before, after).mean.shape
        torch.Size([4, 6])
    """

    # How many of the trunk's summaries the last layer reads.
    views = 2

    def __init__(
        self,
        trunk: Trunk,
        transform: Transformation,
        *,
        variance: bool,
        log_var_scale: float = 1.0,
        variance_floor: float = 0.0,
    ) -> None:
        super().__init__()
        if not variance_floor >= 0:
            raise ValueError(f"variance_floor cannot be negative, got {variance_floor}")
        self.trunk, self.variance, self.bounded = trunk, variance, transform.bounded
        self.log_var_scale, self.variance_floor = log_var_scale, variance_floor
        self.columns = [transform.continuous, *transform.categories]
        self.head = nn.Linear(self.views * trunk.width, sum(self.columns))
        self.log_var: nn.Linear | None = None
        if variance and transform.continuous:
            self.log_var = nn.Linear(self.views * trunk.width, transform.continuous)

    def forward(self, before: Tensor, after: Tensor) -> Posterior:
        return self._posterior(torch.cat([self.trunk(before), self.trunk(after)], dim=1))

    def _posterior(self, both: Tensor) -> Posterior:
        mean, *logits = full_precision(self.head(both)).split(self.columns, dim=1)
        mean = mean.tanh() if self.bounded else mean
        if self.log_var is None:
            return Posterior(mean, torch.zeros_like(mean) if self.variance else None, tuple(logits))
        log_var = full_precision(self.log_var(both)) * self.log_var_scale
        if self.variance_floor:
            log_var = torch.logaddexp(log_var, torch.full_like(log_var, math.log(self.variance_floor)))
        return Posterior(mean, log_var, tuple(logits))


class LinearDecoder(Decoder):
    """One linear layer on the two maps, each pooled to 4x4.

    Its output is Gaussian if the representation is, so that can be sampled instead. This is the local
    reparameterisation trick (Kingma, Salimans and Welling, 2015).
    """

    def __init__(self, backbone: Backbone, transform: Transformation, **options: bool | float) -> None:
        if transform.categories or transform.bounded:
            raise ValueError(
                "decoding='linear' takes only a transformation that has no classes, and is not bounded"
            )
        trunk = Trunk(
            {"pooled": nn.Sequential(AverageTo(_SIDE), nn.Flatten())}, backbone.out_channels * _SIDE**2
        )
        super().__init__(trunk, transform, **options)  # type: ignore[arg-type]

    def log_var_of_mean(self, before: Representation, after: Representation) -> Tensor:
        """How much the decoded mean varies when the two representations are sampled."""
        assert before.log_var is not None and after.log_var is not None
        variances = torch.cat([before.log_var, after.log_var], dim=1).to(self.head.weight.dtype).exp()
        pooling = averaging(*variances.shape[2:], _SIDE, variances.dtype, variances.device)
        with torch.autocast(variances.device.type, enabled=False):
            weights = self.head.weight.unflatten(1, (-1, _SIDE**2)) @ pooling
            return F.linear(variances.flatten(1), weights.square().flatten(1)).log()


def full_precision(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
