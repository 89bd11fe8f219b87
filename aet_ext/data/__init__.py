"""From images as people hold them to batches: `discover`, then `decode` into a `store`. Private."""

from .datasets.download import download
from .decode.image_format import ImageFormat, ValueRange
from .discover import demo_path, find_images
from .discover.classes import say_classes
from .discover.label_table import Columns
from .listing import Catalog, Listing
from .store import load_images
from .store.cache_folder import cache_root
from .store.image_set import ImageSet
from .store.ranging import measure_range
from .store.surveying import Survey, survey

__all__ = [
    "Catalog",
    "Columns",
    "ImageFormat",
    "ImageSet",
    "Listing",
    "Survey",
    "ValueRange",
    "cache_root",
    "demo_path",
    "download",
    "find_images",
    "load_images",
    "measure_range",
    "say_classes",
    "survey",
]
