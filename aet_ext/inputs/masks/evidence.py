"""What the shapes in some masks, and the images under them, say where the values leave a doubt."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...images import ImageFormat, spread
from ...images.decode import Original, pillow, read
from ...images.decode.image_format import BadImage
from ...images.windows import Window
from .painted import Painted
from .rasters import WHOLE, read_bands

_SAMPLES = 8
# Differences of brightness, in standard deviations of the image.
_BLENDS_IN, _STANDS_OUT = 0.12, 0.3


class Pieces(NamedTuple):
    """A row for each connected area of one value."""

    mask: np.ndarray
    value: np.ndarray
    area: np.ndarray
    thin: np.ndarray
    contrast: np.ndarray  # With the blank pixels around it. NaN where the image cannot be read.
    look: np.ndarray  # N x 3: how it differs from all the blank pixels.


class Evidence:
    """`marks` are the values other than `blank` that have a label. None is the answer in doubt."""

    def __init__(self, masks: Painted, images: list[Original], blank: int, marks: Collection[int]) -> None:
        self._masks, self._images, self._blank, self._marks = masks, images, blank, set(marks)
        self._sets = [each for counts in masks.each if (each := self._marks & counts.keys())]
        self.most = max(map(len, self._sets), default=0)  # Values in one mask.
        self.blank_share = masks.counts[blank] / masks.counts.total()

    def are_strokes(self) -> bool | None:
        """A stroke lies within what it marks. A crack or a vessel, though as thin, stands out."""
        if self.blank_share < 0.6 or not len((pieces := self._pieces).value):
            return False
        thin = self._by_value(pieces.thin) > 0.5
        contrast = self._by_value(pieces.contrast)
        if (thin & (contrast < _BLENDS_IN)).any():
            return True
        if (thin & ~(contrast > _STANDS_OUT)).any():
            return True if thin.all() and contrast.max() < _STANDS_OUT else None
        # Dabs have no telling shape, but some look like what is around them, in an image that is not noise.
        looks = np.linalg.norm(self._looks(), axis=1)
        dabs = self.blank_share > 0.9 and looks.max() > 0.5 and len(pieces.value) >= 3 * len(looks)
        return None if dabs and (contrast < np.maximum(_STANDS_OUT, looks / 2)).any() else False

    def are_objects(self, expected: bool = False) -> bool | None:
        """`expected` says that only one class has a name."""
        if self.most < 2 or not len(self._pieces.value):
            return False
        single = self._single_share()
        if self.most >= 20 or len(self._marks) > 254:
            return single >= 0.5 and (expected or single >= 0.75 or self.most > 254 or None)
        if single < 0.8:
            return False
        counted = all(max(each) == len(each) for each in self._sets)
        varied = counted and len(set(map(len, self._sets))) > 1
        looks, sizes = self._pieces.look, np.linalg.norm(self._pieces.look, axis=1)
        scatter = np.linalg.norm(looks - looks.mean(0), axis=1).mean()
        alike = bool(sizes.mean() > 1 and scatter < 0.2 * sizes.mean())
        if expected:
            return self.most >= 4 or (counted and (varied or alike))
        own = self._looks()[np.unique(self._pieces.value, return_inverse=True)[1]]
        repeated = len(looks) >= 2 * len(self._marks)
        if alike and self.most >= 4:
            return True
        if repeated and not alike and np.linalg.norm(looks - own, axis=1).mean() < scatter / 3:
            return False  # Each value has a look of its own.
        if self.most >= 6:
            return varied or (None if self.blank_share > 0.3 else False)
        return None if varied and (alike or self.most >= 4) else False

    def _single_share(self) -> float:
        """How many of each mask's values are in one piece, or nearly."""
        pieces = self._pieces
        groups = np.unique(np.c_[pieces.mask, pieces.value], axis=0, return_inverse=True)[1].ravel()
        largest = np.zeros(groups.max() + 1)
        np.maximum.at(largest, groups, pieces.area)
        return float((largest >= 0.9 * np.bincount(groups, pieces.area)).mean())

    def _by_value(self, measure: np.ndarray) -> np.ndarray:
        groups, area = np.unique(self._pieces.value, return_inverse=True)[1], self._pieces.area
        return np.bincount(groups, measure * area) / np.bincount(groups, area)

    def _looks(self) -> np.ndarray:
        return np.stack([self._by_value(channel) for channel in self._pieces.look.T], 1)

    @cached_property
    def _pieces(self) -> Pieces:
        layers = self._masks.layers
        tiles = [(n, tile) for n, layer in enumerate(layers) for tile in layer.raster.census.tiles]
        tiles = [tiles[n] for n in spread(len(tiles), _SAMPLES)] or [(0, Window(0, 0, 1, 1))]
        parts = [self._measure(*tile) for tile in tiles]
        return Pieces(*map(np.concatenate, zip(*parts, strict=True)))

    def _measure(self, number: int, tile: Window) -> Pieces:
        from scipy import ndimage
        from skimage.measure import label

        layer = self._masks.layers[number]
        values = layer.values(tile)
        blank = values == self._blank
        others = np.isin(values, list(self._masks.counts.keys() - self._marks))
        pieces, count = label(np.where(others | (values < 0), -1, values), -1, return_num=True)

        def total(places: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(places.ravel(), None if weights is None else weights.ravel(), count + 1)[1:]

        area, around = total(pieces), ndimage.maximum_filter(pieces, 7) * blank
        cross = ndimage.generate_binary_structure(2, 1)
        outline = total(pieces, ndimage.correlate(blank.view(np.uint8), cross, mode="constant"))
        # A stroke's length is half its outline, and its width is its area over that.
        thin = (outline**2 >= 28 * area) & (2 * area <= outline * max(8, max(values.shape) / 20))
        inside, rim, rest = np.full((3, count, 3), np.nan)
        with suppress(BadImage):
            pixels = _standardised(self._images[number], tile, layer.raster.height * layer.raster.width)
            inside = np.stack([total(pieces, plane) for plane in pixels], 1) / area[:, None]
            rim = np.stack([total(around, plane) for plane in pixels], 1)
            rest = pixels[:, blank].sum(1) / max(1, blank.sum())
            rim = np.where(total(around)[:, None], rim / np.maximum(1, total(around))[:, None], rest)
        contrast, value = np.abs(inside - rim).max(1), np.rint(total(pieces, values) / area).astype(int)
        return Pieces(np.full(count, number), value, area, thin, contrast, (inside - rest) / 3**0.5)


def _standardised(image: Original, tile: Window, pixels: int) -> np.ndarray:
    """3 x H x W, whatever the number of channels."""
    planes = None
    if isinstance(image, str) and pixels > WHOLE and image.lower().endswith((".tif", ".tiff")):
        with suppress(OSError):
            planes = read_bands(image, tile)
    if planes is None:
        planes = upright_pixels(image)[:, *tile.slices]
    if planes.shape[1:] != tile[2:]:
        raise BadImage("does not fit its mask")
    planes = np.nan_to_num(planes[np.arange(3) * len(planes) // 3].astype(np.float32))
    return (planes - planes.mean((1, 2), keepdims=True)) / (planes.std((1, 2), keepdims=True) + 1e-6)


def upright_pixels(image: Original) -> np.ndarray:
    picture = read(image, ImageFormat(1, 1, 3, resize=False))[0]
    return (pillow.as_samples(picture) if isinstance(picture, Image.Image) else picture).values
