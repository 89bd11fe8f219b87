"""A TIFF file's one full image, through tifffile."""

import logging
import math
import operator
import struct
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from ..windows import Window
from . import large
from .image_format import BadImage
from .pillow import PIXEL_LIMIT, check_pixel_limit, upright, upright_planes
from .samples import Remark, Samples

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 2, 3, 5, 6, 8
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_JPEG_COMPRESSIONS = (6, 7, 33003, 33005, 33007, 34712, 34892)  # Their decoders turn YCbCr into RGB.
_GDAL_NO_DATA = 42113


class Tiff:
    def __init__(self, file: BinaryIO, key: object = None) -> None:
        """Under one `key`, the tiles that were decoded for a window serve the file's next opening too."""
        self._file, self._key = file, key or object()
        file.seek(0)
        if not (all_series := self._all_series(file)):
            raise BadImage("is truncated, or a TIFF with no image in it")
        if _is_truncated(all_series[0]):
            raise BadImage("is truncated: it lists pixels or pages past its end")
        self._series, self._own_pages, self.remarks = self._choose(all_series)
        page = self._series.keyframe
        self._page: Any = page
        self._axes, shape = self._series.axes, self._series.shape
        if self._own_pages:
            self._axes, shape = "C" + page.axes, (len(self._own_pages), *page.shape)
        if any(size > 1 and axis not in "YXSC" for axis, size in zip(self._axes, shape, strict=True)):
            raise _stack(f"of shape {shape}")

        self.height, self.width = page.imagelength, page.imagewidth
        self._shape, self.is_large = shape, large.is_large(shape)
        self._masks = [
            each.keyframe
            for each in all_series
            if each.keyframe.is_mask and each.keyframe.shaped[2:4] == page.shaped[2:4]
        ]
        self._alpha = int(page.extrasamples[-1]) if page.extrasamples else 0
        self.alpha = self._alpha in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
        self.channels = math.prod(shape) // (self.height * self.width) - self.alpha
        self.dtype = np.dtype(np.uint8 if page.dtype == bool else page.dtype)
        if self.dtype.kind not in "uif":
            raise BadImage(f"holds {self.dtype}, where images need real numbers")
        if page.photometric in (_PALETTE, _CMYK, _LAB):
            self.channels = len(self._palette()) if page.photometric == _PALETTE else 3
            self.dtype = np.dtype(np.uint8)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        self.upright_size = (self.width, self.height) if self.orientation >= 5 else (self.height, self.width)

    @property
    def tags(self) -> Any:
        return self._page.tags

    @property
    def no_data(self) -> float | None:
        text = self.tags.valueof(_GDAL_NO_DATA)
        return float(text.replace(",", ".")) if text else None

    def read(self) -> Image.Image | Samples:
        check_pixel_limit(self.height, self.width)
        if math.prod(self._shape) > 4 * PIXEL_LIMIT:
            raise BadImage(f"has the shape {self._shape}, past the limit of {4 * PIXEL_LIMIT:,} values")
        return self.as_picture(self.planes())

    def sample(self) -> Image.Image | Samples:
        """All of it, or a patchwork of windows if it is large."""
        if not self.is_large:
            return self.read()
        return self.as_picture(large.patchwork(self.planes, self.channels, self.height, self.width))

    def planes(self, window: Window | None = None) -> np.ndarray:
        """C x H x W as stored. `window` is not turned upright either."""
        if window:
            return np.concatenate(
                [large.read_page(self._file, *each, window, self._key) for each in self._pages()]
            )
        if self._own_pages:
            values = np.stack([page.asarray(maxworkers=1) for page in self._own_pages])
        else:
            values = self._series.asarray(maxworkers=1)
        values = np.moveaxis(values, [self._axes.index(axis) for axis in "YX"], [-2, -1])
        return values.reshape(-1, self.height, self.width)

    def mask(self, window: Window) -> np.ndarray | None:
        """1 x H x W, of the page by which GDAL says where there is data."""
        return large.read_page(self._file, self._masks[0], None, window, self._key) if self._masks else None

    def check(self) -> None:
        """Decodes everything, and keeps nothing."""
        for page in [page for page, start in self._pages() if start is None] + self._masks:
            large.check_page(self._file, page)

    def as_picture(self, values: np.ndarray) -> Image.Image | Samples:
        """Upright. An 8-bit picture is a Pillow image, to get the colours that any other file would."""
        page = self._page
        profile, bits = page.tags.valueof("InterColorProfile"), int(np.max(page.bitspersample))
        white = 2**bits - 1 if values.dtype.kind in "ub" and bits <= 16 else None
        if self.alpha and values.dtype.kind in "iu" and bits > 16:
            white = np.iinfo(values.dtype).max
        colour, alpha = np.split(values, [len(values) - self.alpha])
        if page.photometric == _PALETTE:
            colour = self._palette()[:, colour[0]]
        elif white and white < 255 and isinstance(page.bitspersample, int):
            colour, alpha = ((part * (255 / white)).round().astype(np.uint8) for part in (colour, alpha))
        elif page.photometric == _YCBCR and page.compression not in _JPEG_COMPRESSIONS and bits == 8:
            colour = _from_ycbcr(colour, page.tags.valueof("ReferenceBlackWhite"))
        elif page.photometric in (_CMYK, _LAB) and bits == 16:
            colour, alpha = ((part >> 8).astype(np.uint8) for part in (colour, alpha))
        if page.photometric == _WHITE_IS_ZERO:
            colour = self._inverted(colour, white)
        values = np.concatenate([colour, alpha.astype(colour.dtype)]) if self.alpha else colour

        if values.dtype == np.uint8 and (picture := self._picture(values)):
            picture.info["icc_profile"] = profile
            return upright(picture, self.orientation)
        return Samples(
            upright_planes(values, self.orientation),
            alpha=self.alpha,
            premultiplied=self._alpha == _PREMULTIPLIED_ALPHA,
            no_data=self.no_data,
            white=None if values.dtype == np.uint8 else white,
            profile=profile if page.photometric == _RGB else None,
        )

    def _all_series(self, file: BinaryIO) -> list[Any]:
        import tifffile

        def is_news(record: logging.LogRecord) -> bool:
            return "OME series" not in record.getMessage()

        # Each file is one image. Given a nameless stream, tifffile opens none of the others that OME lists.
        stream: Any = SimpleNamespace(read=file.read, readinto=file.readinto, seek=file.seek, tell=file.tell)  # type: ignore[attr-defined]
        tiff = tifffile.TiffFile(stream)
        if len(tiff.pages) == 1:
            tiff.is_ome = False
        tifffile.logger().addFilter(is_news)
        try:
            return list(tiff.series)
        finally:
            tifffile.logger().removeFilter(is_news)

    def _choose(self, all_series: list[Any]) -> tuple[Any, list[Any] | None, Remark]:
        series, remarks = _full_image(all_series)
        return series, _own_pages(series), remarks

    def _inverted(self, colour: np.ndarray, white: int | None) -> np.ndarray:
        return (255 if colour.dtype == np.uint8 else white or 0) - colour

    def _pages(self) -> list[tuple[Any, int | None]]:
        """Each with where its values start, if they are one plain block."""
        if not self._own_pages and (start := self._series.dataoffset) is not None:
            # A large file of ImageJ's lists only its first page.
            return [(self._page, start + at) for at in range(0, self._series.nbytes, self._page.nbytes)]
        pages = self._own_pages or self._series.pages
        return [(page, page.dataoffsets[0] if page.is_final else None) for page in pages]

    def _palette(self) -> np.ndarray:
        """One row for greys, three for colours."""
        palette = (self._page.colormap >> 8).astype(np.uint8)
        return palette[:1] if (palette == palette[0]).all() else palette

    def _picture(self, values: np.ndarray) -> Image.Image | None:
        photometric, premultiplied = self._page.photometric, self._alpha == _PREMULTIPLIED_ALPHA
        if photometric in (_CMYK, _LAB):
            mode, values = ("CMYK", values[:4]) if photometric == _CMYK else ("LAB", values[:3])
        elif self.channels == 3 or (self.channels == 1 and not premultiplied):
            mode = ("L" if self.channels == 1 else "RGB") + ("A" if self.alpha else "")
        else:
            return None
        content = values.transpose(1, 2, 0).tobytes()
        layout = "RGBa" if mode == "RGBA" and premultiplied else mode
        return Image.frombytes(mode, values.shape[:0:-1], content, "raw", layout)


def _is_truncated(series: Any) -> bool:
    """tifffile reads what there is: it leaves lost pages out, and some versions pad lost pixels."""
    first = series.keyframe
    tiff, file = first.parent, first.parent.filehandle
    if len(tiff.pages) == 1 and first.is_final:  # Further planes may follow it with no pages of their own.
        declared = first.nbytes * (tiff.imagej_metadata or {}).get("images", 1)
        if first.dataoffsets[0] + max(declared, series.nbytes * (series.kind == "shaped")) > file.size:
            return True
    for page in tiff.pages:
        counts = page.databytecounts
        if page.keyframe.is_final:  # One plain block is read by its shape, and some writers overstate it.
            counts = [min(sum(counts), page.keyframe.nbytes)]
        if max(map(operator.add, page.dataoffsets, counts), default=math.inf) > file.size:
            return True
    file.seek(tiff.pages.next_page_offset)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, file.read(tiff.tiff.offsetsize))
    return next_page + tiff.tiff.tagsize > file.size


def _full_image(all_series: list[Any]) -> tuple[Any, Remark]:
    """The largest series. Pages that are declared as its thumbnails or masks need no word."""
    largest = max(all_series, key=lambda series: series.keyframe.imagelength * series.keyframe.imagewidth)
    others = [
        series.keyframe
        for series in all_series
        if series is not largest and not (series.keyframe.is_reduced or series.keyframe.is_mask)
    ]
    area = largest.keyframe.imagelength * largest.keyframe.imagewidth
    if any(2 * page.imagelength * page.imagewidth > area for page in others):
        raise _stack(f"in {len(others) + 1} series")
    return largest, Remark.PAGES_LEFT_OUT if others else Remark.NONE


def _own_pages(series: Any) -> list[Any] | None:
    """The channels that this file holds, of an OME image that is spread over several."""
    if series.kind != "ome" or None not in (pages := list(series.pages)):
        return None
    planes = series.axes[: -len(series.keyframe.axes)]
    own = np.flatnonzero([page is not None for page in pages])
    for axis, indices in zip(planes, np.unravel_index(own, series.shape[: len(planes)]), strict=True):
        if axis != "C" and len(set(indices)) > 1:
            raise _stack(f"of {len(own)} planes")
    return [pages[index] for index in own]


def _from_ycbcr(planes: np.ndarray, reference: tuple[int, ...] | None) -> np.ndarray:
    """`reference` holds each plane's zero and full level, as fractions."""
    levels = (
        np.divide(reference[::2], reference[1::2]) if reference else np.array([0, 255, 128, 255, 128, 255])
    )
    zero, full = levels.reshape(3, 2).T[..., None, None]
    luma, blue, red = (planes - zero) / (full - zero) * np.array([255, 127, 127])[:, None, None]
    colour = [luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue]
    return np.floor(np.add(colour, 0.5)).clip(0, 255).astype(np.uint8)


def _stack(detail: str) -> BadImage:
    return BadImage(
        f"is a stack of pages, {detail}: save one slice a file, or a projection such as stack.max(0). "
        "If they are channels, save C x H x W with tifffile.imwrite(path, array, metadata={'axes': 'CYX'})"
    )
