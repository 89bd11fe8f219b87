"""The networks that a run has. A command builds them once, and hands them on."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from .._support.seeds import Use, generator
from ..config.build import build_model
from ..config.schema import Config
from ..images import Images
from ..models import Model
from ..models.batch_norm import momentum
from .base import batch_size, device_of
from .cache import CachedFeatures
from .own import SummaryFeatures
from .pretrained import PretrainedFeatures

_CALIBRATION_IMAGES = 2048


@dataclass(frozen=True, eq=False)
class Networks:
    """A run has its own network, a pretrained one, or both. `twin` is its own with the seed's weights."""

    config: Config
    own: Model | None = None
    twin: Model | None = None
    pretrained: PretrainedFeatures | None = None

    @staticmethod
    def build(
        config: Config,
        classes: tuple[str, ...],
        backbone_weights: Mapping[str, Tensor] | None = None,
        *,
        in_own_units: bool = False,
    ) -> "Networks":
        """With its own network alone. The arguments are those of `build_model`."""
        own = build_model(config, classes, backbone_weights, in_own_units=in_own_units)
        twin = copy.deepcopy(own) if backbone_weights is None else build_model(config, classes)
        return Networks(config, own, twin)

    @cached_property
    def sources(self) -> dict[str, CachedFeatures]:
        """The vectors that a head can be fitted on. Ask only once training is over."""
        own = self.own and SummaryFeatures(self.own)
        return {name: each for name, each in (("pretrained", self.pretrained), ("own", own)) if each}

    def to(self, device: torch.device) -> Self:
        for network in filter(None, (self.own, self.pretrained)):
            network.to(device)
        return self

    def untrained(self, images: Images) -> Model:
        """Its own network with random weights, and batch-norm statistics taken from `images`."""
        assert self.own is not None and self.twin is not None
        device = device_of(self.own)
        twin, shuffling = self.twin.to(device).eval(), generator(self.config.seed, Use.EVALUATION)
        order = torch.randperm(len(images), generator=shuffling)[:_CALIBRATION_IMAGES]
        # Batch norm needs two values, and weighs each batch alike: so equal batches of at least two.
        order = order.repeat(2) if len(order) == 1 else order
        batches = order.tensor_split(max(1, len(order) // batch_size(images, device)))
        with torch.no_grad(), momentum(twin, None) as norms:
            for norm in norms:
                norm.reset_running_stats()
                norm.train()
            for pixels in images.batches((rows, None) for rows in batches):
                twin._run_every_layer(pixels.to(device))
        return twin.eval()
