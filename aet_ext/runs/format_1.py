"""How runs of formats 1 and 2 found and read their images, which their weights depend on."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from ..images import ImageFormat
from ..images.decode import Picture, Reader
from ..images.decode.image_format import BadImage
from ..images.decode.pillow import DEEP_MODES
from ..images.decode.samples import Remark, Samples, laid_over
from ..images.decode.tiff import Tiff
from ..inputs.discover.folders import Folder
from ..inputs.discover.walk import FolderRules


class Format2Folders(FolderRules):
    trusts_tables = True


class Format1Folders(Format2Folders):
    def is_run(self, folder: str, files: Collection[str]) -> bool:
        return "metrics.jsonl" in files

    def take_out_masks(self, images: dict[Folder, list[str]]) -> list[str]:
        return []


class _FirstSeries(Tiff):
    """With its sister files, and with no regard for the bits that it declares."""

    def read(self) -> Picture:
        picture = super().read()
        is_narrow = np.max(self._page.bitspersample) <= 16
        return replace(picture, white=None) if isinstance(picture, Samples) and is_narrow else picture

    def _all_series(self, file: BinaryIO) -> list[Any]:
        import tifffile

        return list(tifffile.TiffFile(file).series)

    def _choose(self, all_series: list[Any]) -> tuple[Any, None, Remark]:
        return all_series[0], None, Remark.NONE

    def _inverted(self, colour: np.ndarray, white: int | None) -> np.ndarray:
        return super()._inverted(colour if self.alpha else _stretch(colour), white)


class Format1Reader(Reader):
    """Each deep image is stretched on its own, with no colour profile and no value for missing data."""

    tiff, treatment = _FirstSeries, "stretching each image to full range"

    def holds_data(self, image: Image.Image, format: ImageFormat) -> bool:
        return image.mode in DEEP_MODES

    def deep_white(self, image: Image.Image, file: BinaryIO) -> int | None:
        """PPM and JPEG 2000 were seen as Pillow narrows them."""
        return super().deep_white(image, file) if image.format == "PNG" else None

    def develop(self, samples: Samples) -> Samples:
        if samples.bounded and not samples.missing().any():
            return samples
        samples, opacity = samples.without_alpha()
        return Samples(
            laid_over(_stretch(samples.values), opacity, samples.premultiplied), remarks=samples.remarks
        )


def _stretch(values: np.ndarray) -> np.ndarray:
    """One image's lowest value becomes 0 and its highest 255, over all its channels together."""
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise BadImage("holds NaN or infinite values")
    if low == high:  # Nothing to stretch, so the type says which shade it is.
        low, high = min(low, 0.0), max(high, np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1.0)
    scaled = values.astype(np.result_type(values.dtype, np.float32))
    scaled -= low
    scaled /= high - low
    scaled *= 255
    return np.rint(scaled, out=scaled).astype(np.uint8)
