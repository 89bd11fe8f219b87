"""Pixels and names, with no labels: `decode` reads one image, and `load` reads them all. Private."""

from .decode.image_format import ImageFormat, ValueRange
from .images import Images
from .load import load_images
from .measure import Survey, measure_background, measure_range, survey
from .originals import Selection, spread

__all__ = [
    "ImageFormat",
    "Images",
    "Selection",
    "Survey",
    "ValueRange",
    "load_images",
    "measure_background",
    "measure_range",
    "spread",
    "survey",
]
