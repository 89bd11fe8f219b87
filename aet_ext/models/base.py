"""What every method has: an encoder, its preprocessing, and a `forward` that returns a loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn

from ..transforms import Pair, Preprocessing
from ..transforms.preprocessing import or_default
from .backbones import Backbone, Trunk
from .backbones.base import by_name
from .encoder import Encoder
from .posterior import Posterior


@dataclass(frozen=True)
class Output:
    """One batch's result.

    Attributes:
        loss: The scalar to minimise.
        terms: The loss's parts before weighting, where it has several. `PseudoLabelSAT` adds
            `share_sure`, the share of its guesses that counted.
        posterior: The decoded transformations, from `AET`, `AVT` and `SAT`.
        pair: The views that they were decoded from.
    """

    loss: Tensor
    terms: dict[str, Tensor] = field(default_factory=dict)
    posterior: Posterior | None = None
    pair: Pair | None = None


class Model(nn.Module):
    """`forward` takes unlabelled images if `uses_unlabeled`, then images and labels if `uses_labels`."""

    uses_unlabeled: ClassVar[bool] = True
    uses_labels: ClassVar[bool] = False

    def __init__(self, encoder: Encoder, preprocessing: Preprocessing | None) -> None:
        super().__init__()
        self.encoder = encoder
        self._preprocessing = or_default(preprocessing)

    @property
    def preprocessing(self) -> Preprocessing:
        """Fixed, since the model's samplers were made with it."""
        return self._preprocessing

    def encode(self, images: Tensor) -> Tensor:
        """The representation's mean, `N x C x h x w`, of uint8 images or float ones in [0, 1]."""
        return self._backbone(self._orient(self.preprocessing.prepare(images, dtype=self._dtype)))

    @property
    def layer_names(self) -> list[str]:
        """What `features` can return: the encoder's layers, then those that were trained on top of it."""
        return list(self._layers())

    def features(self, views: Tensor, layers: Sequence[str], *, draws: int = 0) -> dict[str, Tensor]:
        """Named layers' outputs for preprocessed images, in one pass.

        With `draws`, a Gaussian representation is the average of that many samples instead of its mean.
        """
        if isinstance(layers, str):
            raise TypeError(f"layers must be a list of names, such as [{layers!r}]")
        available = self._layers()
        if unknown := [name for name in layers if name not in available]:
            raise ValueError(f"there is no layer {unknown[0]!r}; the layers are {', '.join(available)}")
        views = self._orient(views)
        found: dict[str, Tensor] = {}
        for name, layer in available.items():
            views = layer(views)
            if draws and name == self._representation_layer:
                views = self.encoder.around(views).sample(draws)
            if name in layers:
                found[name] = views
            if len(found) == len(set(layers)):
                break
        return found

    def after_step(self, progress: float) -> None:
        """Call after each optimiser step, with the fraction of training done, for ramps and averages."""

    @property
    def _backbone(self) -> Backbone:
        return self.encoder.backbone

    @property
    def _representation_layer(self) -> str:
        return list(by_name(self._backbone.layers))[-1]

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    @property
    def _turns_images(self) -> bool:
        """Whether `_orient` does anything."""
        return False

    def _orient(self, views: Tensor) -> Tensor:
        """`views` the way up that the model wants them in use."""
        return views

    def _trunk(self) -> Trunk | None:
        return None

    def _layers(self) -> dict[str, nn.Module]:
        trunk = self._trunk()
        below, above = by_name(self._backbone.layers), by_name(trunk.layers) if trunk else {}
        if shared := below.keys() & above.keys():
            raise ValueError(
                f"the backbone and the trunk on it both have a layer {min(shared)!r}; rename one"
            )
        return below | above
