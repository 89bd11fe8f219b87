"""An open image that gives any window of itself, and says where that holds no data."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..windows import Window
from . import READERS, AsBadImage, Original, Picture, deep, large, opened, pillow, unread_file
from .image_format import BadImage, ImageFormat
from .samples import Remark, Samples, alpha_is_data
from .tiff import TIFF_STARTS, Tiff


class Part(NamedTuple):
    """A window's picture, upright, with what says where it holds data."""

    picture: Picture
    stored: Samples | None = None  # The values that no-data refers to, where the picture has lost them.
    mask: np.ndarray | None = None  # GDAL's: 0 where there is none.

    def has_data(self, format: ImageFormat, no_data: float | None) -> np.ndarray | None:
        """As in GDAL, a pixel has data if any channel has. `no_data` replaces the declared value."""
        samples = self.stored or self.picture
        if isinstance(samples, Image.Image):
            if samples.mode not in ("LA", "RGBA", *pillow.DEEP_MODES):
                if not samples.has_transparency_data:
                    return None
                return _unless_everywhere(np.asarray(samples.convert("RGBA").getchannel("A")) > 0)
            samples = pillow.as_samples(samples)
        values, signs = samples.values, [] if self.mask is None else [self.mask.any(0)]
        if samples.alpha and not alpha_is_data(samples, format):
            values, signs = values[:-1], [*signs, values[-1] != 0]
        if format.bands and len(values) == format.given_channels:
            values = values[[band - 1 for band in format.bands]]
        declared = samples.no_data if no_data is None else no_data
        learned = format.range.no_data if format.range and values.dtype != np.uint8 else None
        if values.dtype.kind == "f" or {declared, learned} != {None}:
            signs.append(~Samples(values, no_data=declared).missing(learned).all(0))
        return _unless_everywhere(np.logical_and.reduce(signs)) if signs else None


def _unless_everywhere(has_data: np.ndarray) -> np.ndarray | None:
    return None if has_data.all() else has_data


class Raster:
    """Around a picture that is decoded already, or an array, which may be a mapped file."""

    tiff: Tiff | None = None

    def __init__(self, picture: Picture, remarks: Remark = Remark.NONE) -> None:
        self._picture, self.remarks = picture, remarks
        self.size = picture.values.shape[1:] if isinstance(picture, Samples) else picture.size[::-1]
        self.is_large = isinstance(picture, Samples) and large.is_large(picture.values.shape)

    def read(self, window: Window | None = None) -> Part:
        """Only a large one is asked for a window."""
        if window is None:
            return Part(self._picture)
        assert isinstance(self._picture, Samples)
        return Part(replace(self._picture, values=self._values(window)))

    def sample(self) -> Picture:
        assert isinstance(self._picture, Samples)
        return replace(self._picture, values=large.patchwork(self._values, *self._picture.values.shape))

    def check(self) -> None:
        """Finds damage in a large one."""

    def _values(self, window: Window) -> np.ndarray:
        assert isinstance(self._picture, Samples)
        return self._picture.values[:, *window.slices]


class _TiffRaster(Raster):
    tiff: Tiff

    def __init__(self, tiff: Tiff, mask: Tiff | None) -> None:
        self.tiff, self._mask = tiff, mask
        self.remarks, self.size, self.is_large = tiff.remarks, tiff.upright_size, tiff.is_large
        if mask and (mask.height, mask.width) != (tiff.height, tiff.width):
            raise BadImage(f"has a .msk file of another size, {mask.height}x{mask.width}")

    def read(self, window: Window | None = None) -> Part:
        tiff, turn = self.tiff, self.tiff.orientation
        place = as_stored(window or Window(0, 0, *self.size), turn, self.size)
        values = tiff.planes(window and place)
        mask = self._mask.planes(place) if self._mask else tiff.mask(place)
        stored = Samples(pillow.upright_planes(values, turn), tiff.alpha, no_data=tiff.no_data)
        return Part(
            tiff.as_picture(values), stored, None if mask is None else pillow.upright_planes(mask, turn)
        )

    def sample(self) -> Picture:
        return self.tiff.sample()

    def check(self) -> None:
        for tiff in filter(None, (self.tiff, self._mask)):
            tiff.check()


def as_stored(window: Window, turn: int, size: tuple[int, ...]) -> Window:
    """Where a window of an upright image of that `size` lies in its file."""
    top = size[0] - window.bottom if turn in (3, 4, 7, 8) else window.top
    left = size[1] - window.right if turn in (2, 3, 6, 7) else window.left
    return (
        Window(left, top, window.width, window.height) if turn >= 5 else window._replace(top=top, left=left)
    )


@contextmanager
def open_raster(image: Original, format: ImageFormat, key: object = None) -> Iterator[Raster]:
    """Any format but TIFF and `.npy` is decoded here, whole."""
    with _by_windows(image, key) as raster:
        if raster is None:
            picture, _, remarks = READERS[format.reader].load(image, format)
            raster = Raster(picture, remarks)
        yield raster


def sampled(image: Original) -> Original:
    """The image itself, or a patchwork of its windows if it is large and can be read by windows."""
    with _by_windows(image) as raster:
        return raster.sample() if raster and raster.is_large else image


def path_of(image: Original) -> str | None:
    return unread_file(image) if isinstance(image, Image.Image) else image if isinstance(image, str) else None


@contextmanager
def _by_windows(image: Original, key: object = None) -> Iterator[Raster | None]:
    with AsBadImage(), ExitStack() as stack:
        if (path := path_of(image)) is None:
            yield Raster(image) if isinstance(image, Samples) else None
        elif (start := (file := stack.enter_context(opened(path))).read(6)) == deep.NPY_START:
            yield Raster(deep.read_npy(path))
        elif start.startswith(TIFF_STARTS):
            # GDAL would open a mask beside the image in any format, even one that names a URL.
            beside = stack.enter_context(opened(f"{path}.msk")) if os.path.isfile(f"{path}.msk") else None
            yield _TiffRaster(Tiff(file, key), Tiff(beside, key and (key, "mask")) if beside else None)
        else:
            yield None
