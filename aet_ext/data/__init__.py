"""From images as people hold them to batches: `discover`, then `decode` into a `store`. Private."""

from .datasets.download import download
from .decode.image_format import ImageFormat
from .discover import demo_path, find_images
from .listing import Catalog, Listing
from .store import load_images
from .store.image_set import ImageSet
from .store.surveying import Survey, survey

__all__ = [
    "Catalog",
    "ImageFormat",
    "ImageSet",
    "Listing",
    "Survey",
    "demo_path",
    "download",
    "find_images",
    "load_images",
    "survey",
]
