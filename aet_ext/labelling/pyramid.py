"""A scene in tiles, for showing it. With each level, a tile covers twice the side."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F

from ..images import Scene
from ..images.windows import Window
from ..tasks.live import BLOCK

_FINE_LEVELS = 2  # These are quick to make again, so they push no coarser tile out of memory.
_MEASURED_TILES = 16
_MOST_CLIPPED = 0.1  # At each end, at full contrast.

Bands = tuple[int, ...]


def top_level(scene: Scene) -> int:
    """The first at which one tile holds it all."""
    return ((max(scene.height, scene.width) - 1) // BLOCK).bit_length()


def covered(scene: Scene, level: int, y: int, x: int) -> Window:
    side = BLOCK << level
    return Window(y * side, x * side, side, side).clipped(Window(0, 0, scene.height, scene.width))


def shown(scene: Scene, bands: Bands, contrast: float, level: int, y: int, x: int) -> np.ndarray:
    """uint8 C x H x W. A `contrast` above 0, and up to 1, stretches each band alike in every tile."""
    pixels = _tile(scene, bands, level, y, x).astype(np.float32)
    if contrast:
        low, high = _ends(scene, bands, contrast)
        pixels = (pixels - low) / np.maximum(high - low, 1e-6)
    return np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)


def gathered(
    blocks: Iterable[tuple[Window, np.ndarray]], window: Window, level: int, blank: int
) -> np.ndarray:
    """One tile, from those of its full-size blocks that hold anything."""
    step = 1 << level
    plane = np.full((-(-window.height // step), -(-window.width // step)), blank, np.uint8)
    for place, values in blocks:
        top, left, small = (
            (place.top - window.top) // step,
            (place.left - window.left) // step,
            values[::step, ::step],
        )
        target = plane[top : top + len(small), left : left + small.shape[1]]
        target[:] = small[: len(target), : target.shape[1]]
    return plane


def _tile(scene: Scene, bands: Bands, level: int, y: int, x: int) -> np.ndarray:
    return (_fine if level < _FINE_LEVELS else _coarse)(scene, bands, level, y, x)


def _make(scene: Scene, bands: Bands, level: int, y: int, x: int) -> np.ndarray:
    if not level:
        return scene.read(covered(scene, 0, y, x))[0][list(bands)].astype(np.float16)
    rows = [
        [
            _tile(scene, bands, level - 1, row, column)
            for column in (2 * x, 2 * x + 1)
            if covered(scene, level - 1, row, column).width
        ]
        for row in (2 * y, 2 * y + 1)
        if covered(scene, level - 1, row, 0).height
    ]
    return F.avg_pool2d(torch.from_numpy(np.block(rows)).float(), 2, ceil_mode=True).half().numpy()


_fine, _coarse = lru_cache(maxsize=64)(_make), lru_cache(maxsize=192)(_make)


@lru_cache(maxsize=16)
def _ends(scene: Scene, bands: Bands, contrast: float) -> np.ndarray:
    clipped = _MOST_CLIPPED * contrast**3
    return np.quantile(_values(scene, bands), [clipped, 1 - clipped], 1)[..., None, None]


@lru_cache(maxsize=4)
def _values(scene: Scene, bands: Bands) -> np.ndarray:
    """C x pixels with data, from a few tiles, so that a large scene need not be read through."""
    tiles = list(Window(0, 0, scene.height, scene.width).split(BLOCK, BLOCK))
    parts = []
    for at in np.random.default_rng(0).permutation(len(tiles))[:_MEASURED_TILES]:
        pixels, has_data = scene.read(tiles[at])
        pixels = pixels[list(bands)]
        parts.append((pixels.reshape(len(bands), -1) if has_data is None else pixels[:, has_data])[:, ::7])
    values = np.hstack(parts)
    return values if values.size else np.tile([0.0, 1.0], (len(bands), 1))
