"""The TIFFs that Pillow refuses or narrows without a word: deep colour, and channels that are data."""

from typing import IO, Any

import numpy as np

from ..._support import extras
from .depth import over_white, stretch
from .image_format import BadImage
from .pillow import check_pixel_limit

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2


class SampledTiff:
    """A TIFF's main image, read as plain samples. Microscopes keep its channels as pages."""

    def __init__(self, series: Any) -> None:
        self._series = series
        self._page = page = series.keyframe
        self._alpha = int(page.extrasamples[-1]) if page.extrasamples else 0
        self.height, self.width = page.imagelength, page.imagewidth
        self._samples = series.size // (self.height * self.width)
        self.channels = self._samples - (self._alpha in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA))
        self.orientation = int(page.tags.valueof("Orientation", 1))
        check_pixel_limit(self.height, self.width)
        if self.channels > 4:
            raise BadImage(f"has {self.channels} channels; at most 4 can be used")

    def pixels(self) -> np.ndarray:
        """uint8 H x W x C, as stored: not yet upright."""
        try:
            samples = self._series.asarray(maxworkers=1)
        except (ValueError, ImportError) as error:
            if "imagecodecs" in str(error):
                raise BadImage(f"is compressed in a way that needs {extras.advice('tiff')}") from error
            raise
        samples = np.moveaxis(samples, [self._series.axes.index(axis) for axis in "YX"], [0, 1])
        samples = samples.reshape(self.height, self.width, -1)
        if self.channels < self._samples:
            return over_white(samples, premultiplied=self._alpha == _PREMULTIPLIED_ALPHA)
        return 255 - stretch(samples) if self._page.photometric == _WHITE_IS_ZERO else stretch(samples)


def open_sampled_tiff(file: IO[bytes]) -> SampledTiff | None:
    """None for any other file, and for the everyday TIFFs that Pillow shows as a viewer would."""
    start = file.read(4)
    file.seek(0)
    if start not in TIFF_STARTS:
        return None
    import tifffile

    series = tifffile.TiffFile(file).series[0]
    page = series.keyframe
    file.seek(0)
    if any(size > 1 and axis not in "YXSC" for axis, size in zip(series.axes, series.shape, strict=True)):
        raise BadImage(f"is a stack of pages, of shape {series.shape}: save one image a file")
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return None
    tiff = SampledTiff(series)
    plain_channels = series.size == page.size and tiff.channels == (3 if page.photometric == _RGB else 1)
    bits, unsigned = np.max(page.bitspersample), page.sampleformat == 1
    plain_depth = bits <= 8 and unsigned
    # Pillow reads these whole, and needs no extra for their compression.
    common_deep_grey = (
        page.samplesperpixel == 1
        and page.photometric == _BLACK_IS_ZERO
        and page.dtype in (np.uint16, np.float32)
        and page.parent.byteorder == "<"
    )
    return None if plain_channels and (plain_depth or common_deep_grey) else tiff
