"""Images with masks for the demo: Fashion-MNIST's items, laid out on a cloudy ground."""

from typing import Any

import numpy as np
from PIL import Image

from .discover import Given, demo_path

CLASSES = ("background", "clothing")
_ITEM, _CELL, _CELLS = 28, 36, 5


def demo_scenes(count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    from scipy.ndimage import binary_closing, binary_fill_holes

    items: Any = Given(demo_path()).find().train.originals.images  # type: ignore[union-attr]
    rng, side = np.random.default_rng(0), _CELL * _CELLS
    rows = iter(rng.permutation(len(items)))
    images, masks = [], []
    for _ in range(count):
        clouds = Image.fromarray(rng.integers(10, 120, (12, 12), np.uint8))
        image = np.array(clouds.resize((side, side), Image.Resampling.BICUBIC)) + rng.normal(
            0, 6, (side, side)
        )
        mask = np.zeros((side, side), np.uint8)
        for corner in _CELL * np.argwhere(rng.random((_CELLS, _CELLS)) < 0.8):
            row, (top, left) = next(rows), corner + rng.integers(_CELL - _ITEM, size=2)
            item = np.rot90(items[row][0], int(rng.integers(4)))
            inside = binary_fill_holes(binary_closing(np.pad(item > 25, 1))[1:-1, 1:-1])
            place = np.s_[top : top + _ITEM, left : left + _ITEM]
            image[place][inside], mask[place][inside] = 60 + 0.75 * item[inside], 1
        images.append(image.clip(0, 255).astype(np.uint8))
        masks.append(mask)
    return images, masks
