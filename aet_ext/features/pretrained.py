"""Features from a library's frozen network. Inner layers know textures that the last one forgets."""

import copy
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._support.devices import bfloat16_is_faster
from ..config.arguments import construct, takes
from ..config.schema import Config, PretrainedSettings
from ..config.tables import Settings
from ..models.backbones.external import External
from ..transforms import Preprocessing
from .base import Precision, device_of
from .cache import CachedFeatures
from .engines import has_onednn, has_vnni, in_float32, in_int8

Reading = Literal["last", "sizes", "stages", "blocks", "tokens"]
_MOST_PASSES = 6
_MIDDLE = 0.35  # The deviation of the weights on the middle of a map, in half sides.
# Upright pictures are most often of objects. This gained 2.5 points on CIFAR-10, and lost 2 on cells.
_DEPTH_EMPHASIS = (0.25, 0.5, 1.0, 2.0)
_MEASURED_IN_INT8 = "timm:vit_small_patch14_dinov2"  # What it costs any other network is not known.
# Times the side. On cells, satellite tiles and clothes it was 6 to 8 as a rule and 30 at worst, or up to
# twice that under a head on only 20 images. No label changed from further away than 21.
_INT8_NOISE = 50
_PIXELS_A_THREAD = 2**18  # About 1,300 tokens. Fewer repack the weights too often, and more leave the cache.


class Recipe(Settings, frozen=True):
    """Which layers are summed up. A run stores it, since what a library offers changes with its version.

    Attributes:
        reading: The last map; the last of each size, from a plain sequence of layers; or, from timm, the
            `layers` among a convolutional network's stages or a transformer's blocks. Each gives its mean.
            With `tokens` a block gives its peak, its spread and the mean of its middle too.
        width: The length of one pass's result.
        passes: How many times the network runs, each time on three of the bands.
    """

    reading: Reading
    layers: tuple[int, ...]
    width: int
    passes: int = 1


class Tap(nn.Module):
    """Inner layers' outputs pass through it on their way to being summed up, so that a hook can see them."""

    def forward(self, views: Tensor, output: Tensor) -> Tensor:
        return output


class PretrainedFeatures(CachedFeatures):
    def __init__(self, backbone: External, config: Config, recipe: Recipe) -> None:
        super().__init__()
        settings = config.pretrained
        assert settings is not None
        self.backbone, self.settings, self.recipe = backbone.eval(), settings, recipe
        feeding = {"size": settings.size, "mean": settings.mean, "std": settings.std}
        self.preprocessing = construct(Preprocessing, feeding, "pretrained", whole=config.images.whole)
        self._engines: dict[tuple[torch.device, Precision], External] = {}
        self.tap = Tap()

    @property
    def precision(self) -> Precision:
        # `predict` repeats int8 exactly, which without VNNI would cost more than the rounding saved.
        if self._takes_int8 and has_vnni():
            return "int8"
        return "bfloat16" if self.settings.bfloat16 and bfloat16_is_faster(device_of(self)) else "float32"

    def roughly(self, pixels: Tensor) -> Tensor:
        return self._cached(pixels, "int8" if self._takes_int8 else self.precision)

    @property
    def _takes_int8(self) -> bool:
        settings = self.settings
        is_measured = settings.name.partition(".")[0] == _MEASURED_IN_INT8
        return settings.bfloat16 and settings.int8 and is_measured and has_onednn(device_of(self))

    @property
    def noise(self) -> float:
        """More patches average it out. It was not measured past 168x168, so larger images get no credit."""
        return _INT8_NOISE / min(168, math.sqrt(math.prod(self.settings.size or ())))

    def describe(self) -> str:
        library = sys.modules.get(self.settings.name.partition(":")[0])
        # The user's own network has no version, and its code may change while its weights stay.
        code = getattr(library, "__version__", None) or f"{self.backbone} {_sources(self.backbone)}"
        return f"{self.settings.name} {code} {self.preprocessing} {self.recipe}"

    def forward(self, images: Tensor) -> Tensor:
        return self._through(self.backbone, images)

    def feature_map(self, images: Tensor) -> Tensor:
        return torch.cat([self.backbone(views) for views in self._passes(self.backbone, images)], 1)

    def emphasis(self, upright: bool) -> Tensor | float:
        if not (upright and self.recipe.reading == "tokens" and len(self.recipe.layers) == 4):
            return 1.0
        return (
            torch.tensor(_DEPTH_EMPHASIS).repeat_interleave(self.recipe.width // 4).repeat(self.recipe.passes)
        )

    def deepest(self, vectors: Tensor) -> Tensor:
        """The last block's class token and mean, which know objects and not a camera's grain. Or all."""
        if self.recipe.reading != "tokens":
            return vectors
        block = vectors.unflatten(1, (self.recipe.passes, len(self.recipe.layers), -1))[:, :, -1]
        return block[:, :, : 2 * self.backbone.out_channels].flatten(1)

    def run(self, pixels: Tensor, precision: Precision) -> Tensor:
        if (way := (pixels.device, precision)) not in self._engines:
            self._engines[way] = self._engine(*way)
        most = len(pixels)
        if precision == "int8":
            most = 1 + _PIXELS_A_THREAD * torch.get_num_threads() // math.prod(self.settings.size or ())
        return torch.cat([self._through(self._engines[way], part) for part in pixels.split(most)])

    def _engine(self, device: torch.device, precision: Precision) -> External:
        if precision == "int8":
            return in_int8(self.backbone, self.preprocessing.prepare)
        if precision == "bfloat16":
            return copy.deepcopy(self.backbone).bfloat16()
        is_transformer = self.recipe.reading in ("blocks", "tokens")
        return in_float32(self.backbone) if is_transformer and has_onednn(device) else self.backbone

    def _through(self, backbone: External, images: Tensor) -> Tensor:
        reading, layers, passes = self.recipe.reading, self.recipe.layers, self._passes(backbone, images)
        parts = (_averages(backbone, views, reading, layers, self.tap) for views in passes)
        return torch.cat([part for each in parts for part in each], 1).float()

    def _passes(self, backbone: External, images: Tensor) -> Iterator[Tensor]:
        unit = images if images.is_floating_point() else images / 255
        for bands in unit.tensor_split(self.recipe.passes, 1) if self.recipe.passes > 1 else [unit]:
            yield self.preprocessing.prepare(as_colour(bands), dtype=next(backbone.parameters()).dtype)


@torch.no_grad()
def recipes(backbone: External, settings: PretrainedSettings, bands: int = 3) -> Iterator[Recipe]:
    """Those that the network, as its library makes it today, can be read by. The best comes first."""
    assert settings.size is not None
    network: Any = backbone.eval().network
    blank = torch.zeros(1, 3, *settings.size, device=device_of(backbone))

    passes = min(_MOST_PASSES, math.ceil(bands / 3))

    def measured(reading: Reading, layers: Iterable[int] = ()) -> Recipe:
        parts = _averages(backbone, blank, reading, layers := tuple(layers))
        return Recipe(reading, layers, sum(part.shape[1] for part in parts), passes)

    inner = getattr(network, "forward_intermediates", None)
    if isinstance(network, nn.Sequential) and not inner:
        yield measured("sizes")
    elif inner and hasattr(network, "blocks") and takes(inner, "return_prefix_tokens"):
        blocks = sorted({math.ceil(len(network.blocks) * part / 4) - 1 for part in range(1, 5)})
        yield measured("tokens", blocks)
        yield measured("blocks", blocks)
    elif inner:
        count = len(inner(blank, intermediates_only=True))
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


def _sources(network: nn.Module) -> list[bytes]:
    files = set()
    for layer in network.modules():
        with suppress(OSError, TypeError):  # A class from a notebook has no file.
            files.add(Path(inspect.getfile(type(layer))))
    return sorted(file.read_bytes() for file in files if file.is_file())


def as_colour(images: Tensor) -> Tensor:
    """Grey is repeated. Other bands are averaged in three runs of neighbours: red, green and blue."""
    bands = images.shape[1]
    if bands == 3:
        return images
    runs = [(bands * third // 3, -(-bands * (third + 1) // 3)) for third in range(3)]
    return torch.stack([images[:, first:last].mean(1) for first, last in runs], 1)


def _averages(
    backbone: External,
    views: Tensor,
    reading: Reading,
    layers: tuple[int, ...],
    tap: Callable[[Tensor, Tensor], Tensor] = lambda _, output: output,
) -> list[Tensor]:
    network: Any = backbone.network
    if reading == "last":
        return [backbone(views).mean((2, 3))]
    if reading == "stages":
        maps = network.forward_intermediates(views, intermediates_only=True)
        return [tap(views, maps[layer]).mean((2, 3)) for layer in layers]
    if reading in ("blocks", "tokens"):
        blocks = network.forward_intermediates(
            views,
            list(layers),
            # Some of timm's networks fail when asked for tokens that they lack.
            return_prefix_tokens=getattr(network, "num_prefix_tokens", None) != 0,
            norm=True,
            output_fmt="NCHW",
            intermediates_only=True,
        )
        parts = []
        for block in blocks:
            patches, first = (block, None) if isinstance(block, Tensor) else block
            parts += [] if first is None or not first.shape[1] else [tap(views, first[:, 0].float())]
            patches = tap(views, patches.float())
            parts += _summary(patches) if reading == "tokens" else [patches.mean((2, 3))]
        return parts
    by_size, output = {}, views
    # Swin's blocks keep their channels last, so it stays whole.
    for child in [network] if hasattr(network, "permute") else network:
        for layer in child if type(child) is nn.Sequential and child is not network else [child]:
            read = tap(views, output := layer(output))
            by_size[read.shape[2:]] = read.mean((2, 3)) if read.ndim == 4 else read
    return list(by_size.values())


def _summary(patches: Tensor) -> list[Tensor]:
    """The peak sees a small thing anywhere, the spread a texture, and the middle a centred subject."""
    rows, columns = (
        (torch.linspace(-1, 1, side, device=patches.device).square() / (-2 * _MIDDLE**2)).softmax(0)
        for side in patches.shape[2:]
    )
    tokens = patches.flatten(2).mT
    mean = tokens.mean(1)
    spread = (tokens - mean[:, None]).square().mean(1).relu().sqrt()  # So that 0 has a finite gradient.
    return [mean, tokens.amax(1), spread, (rows[:, None] * columns).flatten() @ tokens]
