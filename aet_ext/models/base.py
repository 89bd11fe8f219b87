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
    """What a model's `forward` returns for one batch.

    Attributes:
        loss: The scalar to minimise.
        terms: Scalars to log by name: the loss's parts before weighting, where it has several, and the
            model's `gauges`, such as `share_sure`, the share of `PseudoLabelSAT`'s pseudo-labels that
            counted.
        posterior: The decoded transformations, from `AET`, `AVT` and `SAT`.
        pair: The views that they were decoded from.

    Example:
        >>> output = AET(Small())(torch.rand(4, 3, 32, 32))
        >>> torch.equal(output.loss, output.posterior.error(output.pair.target))
        True
    """

    loss: Tensor
    terms: dict[str, Tensor] = field(default_factory=dict)
    posterior: Posterior | None = None
    pair: Pair | None = None


class Trainable(nn.Module):
    """What a trainer steps: its `forward` returns an `Output`."""

    def after_step(self, progress: float) -> None:
        """Call after each optimiser step, with the fraction of training done, for ramps and averages."""


class Model(Trainable):
    """A method: a backbone, and a `forward` that turns a batch of images into an `Output` with a loss.

    A batch is uint8, or float32 from 0 to 1 if the images are deeper. `preprocessing` takes either.

    Subclass it, or `Classifier`, for a method of your own. Training gives the constructor whichever of
    `backbone`, `preprocessing`, `num_classes` and `transform` it has arguments for. Its other arguments are
    the settings `model.NAME`.

    Args:
        backbone: The network whose output is the representation.
        preprocessing: `Preprocessing()` by default.

    Attributes:
        uses_unlabeled: Whether `forward` takes a batch of unlabelled images.
        uses_labels: Whether it takes, after those, labelled images and their labels.
        gauges: The terms that are shares and not losses, each with the title of its chart in the report.

    Example:
        >>> class Brightness(Model):
        ...     def __init__(self, backbone, preprocessing):
        ...         super().__init__(backbone, preprocessing)
        ...         self.head = nn.Linear(backbone.out_channels, 1)
        ...
        ...     def forward(self, images):
        ...         shift = torch.randn(len(images), 1, 1, 1, device=images.device)
        ...         features = self.backbone(self.preprocessing.augment(images) + shift).mean((2, 3))
        ...         return Output((self.head(features).flatten() - shift.flatten()).square().mean())
        >>> Brightness(Small(), Preprocessing())(torch.rand(4, 3, 32, 32)).loss.backward()
    """

    uses_unlabeled: ClassVar[bool] = True
    uses_labels: ClassVar[bool] = False
    # Whether it takes, after the unlabelled images, a teacher's answers for them.
    uses_teacher: ClassVar[bool] = False
    gauges: ClassVar[dict[str, str]] = {}
    # The name of the copy of the backbone that the optimiser moves.
    trained_backbone: ClassVar[str] = "encoder.backbone"
    # The term, if any, that stays at the level of guessing when images have no "up".
    turn_term: ClassVar[str | None] = None
    # Whether the images of a batch are told apart, so that none should be there twice.
    compares_images: ClassVar[bool] = False
    # Whether the images are taken to have an "up".
    upright: bool = True
    # How often `orient` runs the backbone.
    orienting_passes: int = 0

    def __init__(self, backbone: Backbone, preprocessing: Preprocessing | None = None) -> None:
        super().__init__()
        self.encoder = Encoder(backbone)
        self._preprocessing = or_default(preprocessing)

    @property
    def preprocessing(self) -> Preprocessing:
        """Fixed, since the model's samplers were made with it."""
        return self._preprocessing

    def encode(self, images: Tensor) -> Tensor:
        """The representation's mean, `N x C x h x w`, of uint8 images or float ones in [0, 1]."""
        return self.backbone(self.orient(self.preprocessing.prepare(images, dtype=self._dtype)))

    @property
    def layer_names(self) -> list[str]:
        """What `features` can return: the encoder's layers, then those that were trained on top of it."""
        return list(self._layers())

    def features(self, views: Tensor, layers: Sequence[str], *, draws: int = 0) -> dict[str, Tensor]:
        """Named layers' outputs for preprocessed images, in one pass.

        Args:
            views: Images as `preprocessing.prepare` returns them.
            layers: Some of `layer_names`.
            draws: If not 0, a Gaussian representation is the average of that many samples, not its mean.

        Example:
            >>> model = AET(Small()).eval()
            >>> views = model.preprocessing.prepare(torch.rand(4, 3, 32, 32))
            >>> model.features(views, ["block1", "block3"])["block1"].shape
            torch.Size([4, 32, 16, 16])
        """
        if isinstance(layers, str):
            raise TypeError(f"layers must be a list of names, such as [{layers!r}]")
        available = self._layers()
        if unknown := [name for name in layers if name not in available]:
            raise ValueError(f"there is no layer {unknown[0]!r}; the layers are {', '.join(available)}")
        views = self.orient(views)
        found: dict[str, Tensor] = {}
        for name, layer in available.items():
            views = layer(views)
            if draws and name == self.representation_layer:
                views = self.encoder.around(views).sample(draws)
            if name in layers:
                found[name] = views
            if len(found) == len(set(layers)):
                break
        return found

    def reusable_parts(self, same_transform: bool) -> dict[str, nn.Module]:
        """The modules above the backbone that a new run takes over from its parent, by name.

        Args:
            same_transform: Whether the two runs decode the same family of transformations.
        """
        return {}

    @property
    def backbone(self) -> Backbone:
        """The network whose output is the representation."""
        return self.encoder.backbone

    @property
    def representation_layer(self) -> str:
        return list(by_name(self.backbone.layers))[-1]

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    @property
    def turns_images(self) -> bool:
        return self.orienting_passes > 0

    def orient(self, views: Tensor) -> Tensor:
        """`views` the way up that the model wants them in use."""
        return views

    def top_layers(self) -> Trunk | None:
        """Layers that were trained on top of the backbone, and can be probed by name like its own."""
        return None

    def _run_every_layer(self, images: Tensor) -> Tensor:
        """For batch norm to see them. It returns the representation."""
        mean = self.encode(images)
        self.encoder.around(mean)
        if trunk := self.top_layers():
            trunk(mean)
        return mean

    def _layers(self) -> dict[str, nn.Module]:
        trunk = self.top_layers()
        below, above = by_name(self.backbone.layers), by_name(trunk.layers) if trunk else {}
        if shared := below.keys() & above.keys():
            raise ValueError(
                f"the backbone and the trunk on it both have a layer {min(shared)!r}; rename one"
            )
        return below | above
