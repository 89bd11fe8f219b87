"""Files to uint8 batches: find the images, survey them, load them. Private to the package."""

from .datasets.download import download
from .find import demo_path, find_images
from .image_format import ImageFormat
from .image_set import ImageSet
from .listing import Catalog, Listing
from .load import load_images
from .surveying import Survey, survey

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
