"""A pretrained transformer's features for every few pixels of a scene, tile by tile."""

import copy
import math
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from .._support.devices import bfloat16_is_faster
from .._support.errors import InputError
from ..config.schema import PretrainedSettings
from ..images.windows import Window
from ..models.backbones.external import External
from ..models.unet import CELL, FEATURES, STRIDE
from .base import device_of, finite
from .cache import FeatureCache, identity
from .canvas import OVERLAP, Canvas, Tile
from .engines import has_onednn, in_float32
from .pretrained import as_colour
from .space import LinearMap, column_statistics, principal_axes

_AXES = 384
# A direction is halved in variance when views differ along it by this share of their mean difference.
_FLOOR = 0.5
_KEPT_TILES = 768  # About 130 MB, and five rows of tiles across 40,000 pixels.
_LARGEST_CACHED = 16_000_000  # Pixels of a scene. A larger one would push all else out of the cache.

# A change of `... x H x W`, and its inverse.
Change = tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]


class DenseFeatures(nn.Module):
    """A token for every `STRIDE` pixels, from four depths, reduced by `projection` once that is fitted."""

    def __init__(self, backbone: External, settings: PretrainedSettings) -> None:
        super().__init__()
        network: Any = backbone.network
        self.backbone, self.settings = backbone.eval(), settings
        self.projection = LinearMap(torch.zeros(FEATURES, 1), torch.zeros(FEATURES))
        try:
            self._patch, depth = network.patch_embed.patch_size[0], len(network.blocks)
        except AttributeError:
            raise InputError(f"masks need one of timm's vision transformers, not {settings.name}") from None
        self._layers = sorted({math.ceil(depth * part / 4) - 1 for part in range(1, 5)})
        self._networks: dict[torch.device, tuple[Any, FeatureCache]] = {}
        self._kept: OrderedDict[tuple[Canvas, Window], Tensor] = OrderedDict()

    @torch.no_grad()
    def tokens(self, pixels: Tensor, *, store: bool = True) -> Tensor:
        """`h x w x D` for `C x H x W` from 0 to 1. Rounded to 16 bits, so that the cache changes nothing."""
        device, (network, cache) = device_of(self), self._network()
        shape = (pixels.shape[1] // STRIDE, pixels.shape[2] // STRIDE)
        content = pixels.cpu().contiguous().numpy()
        key = xxhash.xxh3_128_digest(content.data, xxhash.xxh3_64_intdigest(str(content.shape).encode()))
        if (known := cache.read([key]).get(key)) is None:
            size = [side * self._patch for side in shape]
            view = F.interpolate(as_colour(pixels[None].to(device)), size, mode="bicubic")
            mean, std = (
                view.new_tensor(each)[:, None, None] for each in (self.settings.mean, self.settings.std)
            )
            view = ((view - mean) / std).to(next(network.parameters()).dtype)
            maps = network.forward_intermediates(
                view, self._layers, norm=True, output_fmt="NLC", intermediates_only=True
            )
            known = finite(torch.cat(maps, 2).half()).cpu().flatten().view(torch.float32)
            if store:
                cache.write({key: known})
        return known.view(torch.half).view(*shape, -1).to(device).float()

    def fit(self, crops: Sequence[tuple[Tensor, Change | None]]) -> None:
        """Finds the leading directions, less those along which two views of one place differ."""
        plain = torch.cat([self.tokens(pixels).flatten(0, 1) for pixels, _ in crops]).cpu()
        mean, std = column_statistics(plain)
        weight = principal_axes((plain - mean) / std, _AXES)[1] / std[:, None]
        differences = [
            (self.tokens(pixels).permute(2, 0, 1) - undo(self.tokens(do(pixels)).permute(2, 0, 1))).flatten(1)
            for pixels, change in crops
            for do, undo in filter(None, [change])
        ]
        if differences:
            noise, directions = _spectrum(torch.cat(differences, 1).cpu().T @ weight)
            weight = weight @ directions * (noise + _FLOOR * noise.mean() + 1e-6).rsqrt()
        variances, directions = _spectrum((plain - mean) @ weight)
        # Whitening them too cost ten points on unlike aerial scenes.
        weight = weight @ directions[:, :FEATURES] / (variances[:FEATURES].sum() / FEATURES + 1e-6).sqrt()
        weight = F.pad(weight, (0, FEATURES - weight.shape[1])).T.contiguous()
        self.use(LinearMap(weight, -weight @ mean))

    def use(self, projection: LinearMap) -> None:
        self.projection = projection.to(device_of(self.backbone))
        self._kept.clear()

    def forward(self, pixels: Tensor, *, store: bool = True) -> Tensor:
        """`FEATURES x h x w`, in 16 bits."""
        return self.projection(self.tokens(pixels, store=store)).permute(2, 0, 1).half()

    def of_tile(self, tile: Tile, *, store: bool = True) -> Tensor:
        if (key := tile[:2]) not in self._kept:
            self._kept[key] = self(tile.canvas.read(tile.window)[0], store=store)
            if len(self._kept) > _KEPT_TILES:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return self._kept[key].to(device_of(self))

    def of_window(self, canvas: Canvas, window: Window) -> Tensor:
        """Tiles fade into each other, and lie where they do whatever the window, so there is no seam."""
        wanted, store = _in_tokens(window), canvas.whole.height * canvas.whole.width <= _LARGEST_CACHED
        total = torch.zeros(FEATURES + 1, *wanted[2:], device=device_of(self))
        for tile in canvas.tiles:
            if min((shared := (own := _in_tokens(tile.window)).clipped(wanted))[2:]):
                rows, columns = (_ramp(side, total.device) for side in own[2:])
                weighted = F.pad(self.of_tile(tile, store=store).float(), (0, 0, 0, 0, 0, 1), value=1)
                weighted *= rows[:, None] * columns
                total[:, *shared.within(wanted).slices] += weighted[:, *shared.within(own).slices]
        return total[:-1] / total[-1]

    def _network(self) -> tuple[Any, FeatureCache]:
        if (device := device_of(self.backbone)) not in self._networks:
            rounded, network = self.settings.bfloat16 and bfloat16_is_faster(device), self.backbone.network
            key = xxhash.xxh3_128_hexdigest(f"{self._identity} {device.type} {rounded}".encode())
            if rounded:
                network = copy.deepcopy(network).bfloat16()
            elif has_onednn(device):
                network = in_float32(network)
            self._networks[device] = network, FeatureCache(key)
        return self._networks[device]

    @cached_property
    def _identity(self) -> str:
        fed = f"{STRIDE} {self._layers} {self.settings.mean} {self.settings.std}"
        return identity(
            self.backbone, f"tokens of {self.settings.name} {sys.modules['timm'].__version__} {fed}"
        )


def _spectrum(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Mean squares along their principal directions, the largest first, and those directions."""
    values, directions = torch.linalg.eigh((rows.T @ rows / len(rows)).cpu().double())
    return values.flip(0).clamp(min=0).float().to(rows.device), directions.flip(1).float().to(rows.device)


def _in_tokens(window: Window) -> Window:
    return Window(*(each // STRIDE for each in window))


def _ramp(length: int, device: torch.device) -> Tensor:
    places = torch.arange(length, device=device) + 0.5
    return torch.minimum(places, length - places).clamp(max=OVERLAP * CELL // STRIDE)
