"""Files to uint8 batches: find the images, survey them, load them. Private to the package."""

from aet_ext.data.datasets.download import download
from aet_ext.data.find import demo_path, find_images
from aet_ext.data.image_format import ImageFormat
from aet_ext.data.image_set import ImageSet
from aet_ext.data.listing import Catalog, Listing
from aet_ext.data.load import load_images
from aet_ext.data.surveying import Survey, survey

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
