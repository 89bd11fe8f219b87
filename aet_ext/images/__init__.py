"""Pixels and names, with no labels: `decode` reads one image, and `load` reads them all. Private."""

from .decode.image_format import ImageFormat, ValueRange
from .headers import Survey, survey
from .images import Images
from .load import load_images
from .originals import Selection, spread
from .value_range import measure_range

__all__ = [
    "ImageFormat",
    "Images",
    "Selection",
    "Survey",
    "ValueRange",
    "load_images",
    "measure_range",
    "spread",
    "survey",
]
