"""Pixels and names, with no labels: `decode` reads one image, and `load` reads them all. Private."""

from .decode.image_format import ImageFormat, ValueRange
from .images import Images
from .load import load_images
from .measure import Survey, measure_background, measure_range, survey
from .originals import Selection, spread
from .scenes import Scene, open_scenes

__all__ = [
    "ImageFormat",
    "Images",
    "Scene",
    "Selection",
    "Survey",
    "ValueRange",
    "load_images",
    "measure_background",
    "measure_range",
    "open_scenes",
    "spread",
    "survey",
]
