"""Masks drawn over their images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ..export.masks import palette
from ..images.windows import NOT_MARKED
from .pictures import to_pillow

_PICTURE, _GAP = 384, 8


def overlay(
    pixels: np.ndarray,
    classes: np.ndarray | None = None,
    colours: list[tuple[int, int, int]] | None = None,
    clear: int | None = None,
) -> Image.Image:
    """The image, stretched so that a dim one shows, under each class's colour. The class `clear` has none."""
    low, high = np.quantile(pixels[:, ::2, ::2], [0.001, 0.999])
    image = to_pillow(torch.from_numpy((pixels - low) / max(high - low, 0.05)).float())
    scale = _PICTURE / max(image.size)
    image = image.resize(size := (max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    if classes is not None and colours:
        table = np.zeros((NOT_MARKED + 1, 4), np.uint8)
        table[: len(colours)] = [
            (*colour, 0 if number == clear else 130) for number, colour in enumerate(colours)
        ]
        layer = Image.fromarray(table[classes]).resize(size, Image.Resampling.BILINEAR)
        image.paste(layer, mask=layer)
    return image


def save_overlays(
    images: Sequence[np.ndarray], masks: Sequence[np.ndarray], classes: int, path: Path
) -> None:
    """Square uint8 grey images in a row, and below it under their masks, of which class 0 is clear."""
    step = _PICTURE + _GAP
    sheet = Image.new("RGB", (len(images) * step - _GAP, 2 * step - _GAP), "white")
    for column, (image, mask) in enumerate(zip(images, masks, strict=True)):
        sheet.paste(overlay(image[None] / 255), (column * step, 0))
        sheet.paste(overlay(image[None] / 255, mask, palette(classes), 0), (column * step, step))
    sheet.save(path)
