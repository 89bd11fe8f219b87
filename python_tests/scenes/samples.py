import numpy as np
import rasterio
from rasterio import Affine

from aet_ext.images import ImageFormat, open_scenes
from aet_ext.inputs.discover import find_images

GREY, COLOUR = ImageFormat(8, 8, 1), ImageFormat(8, 8, 3)
UTM = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500_000, 0, -10, 5_000_000)}


def listed(images):
    return find_images(images).train


def scene_of(image, format=COLOUR):
    (scene,) = open_scenes(listed([image]), format)
    return scene


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(1, 250 if dtype == np.uint8 else 4000, shape).astype(dtype)


def geotiff(path, values, mask=None, **options):
    count, height, width = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=values.dtype, **UTM | options) as file:
        file.write(values)
        if mask is not None:
            file.write_mask(mask)
    return path
