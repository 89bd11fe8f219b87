"""Features from a library's frozen network. Inner layers know textures that the last one forgets."""

import copy
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._support.devices import bfloat16_is_faster
from ..config.arguments import construct, takes
from ..config.schema import PretrainedSettings
from ..config.tables import Settings
from ..models.backbones.external import External
from ..transforms import Preprocessing
from .base import device_of
from .cache import CachedFeatures

Reading = Literal["last", "sizes", "stages", "blocks"]


class Recipe(Settings, frozen=True):
    """Which layers are averaged. A run stores it, since what a library offers changes with its version.

    Attributes:
        reading: The last map; the last of each size, from a plain sequence of layers; or, from timm, the
            `layers` among a convolutional network's stages or a transformer's blocks.
        width: The length of the result.
    """

    reading: Reading
    layers: tuple[int, ...]
    width: int


class PretrainedFeatures(CachedFeatures):
    def __init__(self, backbone: External, settings: PretrainedSettings, recipe: Recipe) -> None:
        super().__init__()
        self.backbone, self.settings, self.recipe = backbone.eval(), settings, recipe
        feeding = {"size": settings.size, "mean": settings.mean, "std": settings.std}
        self.preprocessing = construct(Preprocessing, feeding, "pretrained")
        self._in_bfloat16: dict[torch.device, External] = {}

    @property
    def is_rounded(self) -> bool:
        return self.settings.bfloat16 and bfloat16_is_faster(device_of(self))

    def describe(self) -> str:
        library = sys.modules.get(self.settings.name.partition(":")[0])
        return (
            f"{self.settings.name} {getattr(library, '__version__', '')} {self.preprocessing} {self.recipe}"
        )

    def forward(self, images: Tensor) -> Tensor:
        return self._through(self.backbone, images)

    def run(self, pixels: Tensor, rounded: bool) -> Tensor:
        if rounded and pixels.device not in self._in_bfloat16:
            self._in_bfloat16[pixels.device] = copy.deepcopy(self.backbone).bfloat16()
        return self._through(self._in_bfloat16[pixels.device] if rounded else self.backbone, pixels)

    def _through(self, backbone: External, images: Tensor) -> Tensor:
        colour = as_colour(images if images.is_floating_point() else images / 255)
        views = self.preprocessing.prepare(colour, dtype=next(backbone.parameters()).dtype)
        return torch.cat(_averages(backbone, views, self.recipe.reading, self.recipe.layers), 1).float()


@torch.no_grad()
def recipes(backbone: External, settings: PretrainedSettings) -> Iterator[Recipe]:
    """Those that the network, as its library makes it today, can be read by. The best comes first."""
    assert settings.size is not None
    network: Any = backbone.eval().network
    blank = torch.zeros(1, 3, *settings.size, device=device_of(backbone))

    def measured(reading: Reading, layers: Iterable[int] = ()) -> Recipe:
        parts = _averages(backbone, blank, reading, layers := tuple(layers))
        return Recipe(reading, layers, sum(part.shape[1] for part in parts))

    if isinstance(network, nn.Sequential) and not hasattr(network, "forward_intermediates"):
        yield measured("sizes")
    elif hasattr(network, "forward_intermediates") and takes(
        network.forward_intermediates, "return_prefix_tokens"
    ):
        yield measured(
            "blocks", sorted({math.ceil(len(network.blocks) * part / 4) - 1 for part in range(1, 5)})
        )
    elif hasattr(network, "forward_intermediates"):
        count = len(network.forward_intermediates(blank, intermediates_only=True))
        yield measured("stages", range(count)[:: -max(1, count // 4)][:5])
    yield measured("last")


@torch.no_grad()
def can_follow(backbone: External, settings: PretrainedSettings, recipe: Recipe) -> bool:
    """Whether today's library still has the layers that a stored recipe names."""
    assert settings.size is not None
    try:
        parts = _averages(backbone.eval(), torch.zeros(1, 3, *settings.size), recipe.reading, recipe.layers)
    except (AttributeError, AssertionError, IndexError, TypeError):
        return False
    return sum(part.shape[1] for part in parts) == recipe.width


def as_colour(images: Tensor) -> Tensor:
    """Grey is repeated. Other bands are averaged in three runs of neighbours: red, green and blue."""
    bands = images.shape[1]
    if bands == 3:
        return images
    runs = [(bands * third // 3, -(-bands * (third + 1) // 3)) for third in range(3)]
    return torch.stack([images[:, first:last].mean(1) for first, last in runs], 1)


def _averages(backbone: External, views: Tensor, reading: Reading, layers: tuple[int, ...]) -> list[Tensor]:
    network: Any = backbone.network
    if reading == "last":
        return [backbone(views).mean((2, 3))]
    if reading == "stages":
        maps = network.forward_intermediates(views, intermediates_only=True)
        return [maps[layer].mean((2, 3)) for layer in layers]
    if reading == "blocks":
        blocks = network.forward_intermediates(
            views,
            list(layers),
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        if isinstance(blocks[0], Tensor):  # It has no class token.
            return [patches.float().mean(1) for patches in blocks]
        pairs = ((first[:, :1], patches) for patches, first in blocks)
        return [tokens.float().mean(1) for pair in pairs for tokens in pair if tokens.shape[1]]
    by_size = {}
    # Swin's blocks keep their channels last, so it stays whole.
    for child in [network] if hasattr(network, "permute") else network:
        for layer in child if type(child) is nn.Sequential and child is not network else [child]:
            views = layer(views)
            by_size[views.shape[2:]] = views.mean((2, 3)) if views.ndim == 4 else views
    return list(by_size.values())
