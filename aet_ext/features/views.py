"""Warped views of images, from which a feature space learns what to overlook."""

from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from ..config.schema import Symmetry
from ..ops import warp_perspective

_SHIFT = 0.06  # Of the side.
_CONTRAST, _BRIGHTNESS, _TINT = 0.2, 0.15, 0.05


class View(NamedTuple):
    """A turn and a mirror, then a random shift and a zoom of up to `zoom`, and perhaps other colours."""

    turns: int
    mirrored: bool
    zoom: float = 1.2
    recolored: bool = False

    def of(self, images: Tensor) -> Tensor:
        """From and to floats in [0, 1]. An image's pixels seed its view, so the cache finds it again."""
        draws = self._draws(images)
        images = images.rot90(self.turns, (2, 3))
        images = (images.flip(3) if self.mirrored else images).contiguous()
        sides = draws.new_tensor([images.shape[3], images.shape[2]])
        zoom = 1 + (self.zoom - 1) * (draws[:, :1] + 1) / 2
        matrices = torch.diag_embed(torch.cat([zoom, zoom, torch.ones_like(zoom)], 1))
        matrices[:, :2, 2] = (1 - zoom) * (sides - 1) / 2 + _SHIFT * sides * draws[:, 1:3]
        views = warp_perspective(images, matrices, mode="bicubic", padding="reflection")
        if self.recolored:
            contrast, brightness, tint = draws[:, 3:, None, None].tensor_split([1, 2], 1)
            mean = views.mean((1, 2, 3), keepdim=True)
            views = (views - mean) * (1 + _CONTRAST * contrast) + mean
            views = views * (1 + _BRIGHTNESS * brightness) * (1 + _TINT * tint)
        return views.clamp(0, 1)

    def _draws(self, images: Tensor) -> Tensor:
        own = xxhash.xxh3_64_intdigest(repr(self).encode())
        seeds = (xxhash.xxh3_64_intdigest(image.data, own) for image in images.cpu().contiguous().numpy())
        rows = [np.random.default_rng(seed).uniform(-1, 1, 5 + images.shape[1]) for seed in seeds]
        return torch.from_numpy(np.array(rows, np.float32)).to(images.device)


def views_for(symmetry: Symmetry, is_square: bool) -> list[View]:
    """Three that keep the label. Seven gained under half a point, and the kind of warp mattered little."""
    mirror = symmetry.mirror
    if symmetry.upright:
        return [View(0, mirror), View(0, False, recolored=symmetry.color == "free"), View(0, mirror, 1.6)]
    if is_square:
        return [View(1, False), View(2, mirror), View(3, False)]
    return [View(0, mirror), View(2, mirror), View(2, False, 1.3)]
