"""A decoder with no trunk. Its output is Gaussian if the representation is, so that can be sampled instead.

This is the local reparameterisation trick (Kingma, Salimans and Welling, 2015).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Transformation
from .backbones import Backbone, Trunk
from .backbones.layers import AverageTo, averaging
from .decoder import Decoder
from .encoder import Representation

_SIDE = 4


class LinearDecoder(Decoder):
    """One linear layer on the two maps, each pooled to 4x4."""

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
