"""Where an image lies on the ground, as GDAL reads it from the file and from those beside it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .decode import deep, opened, pillow
from .decode.image_format import BadImage
from .decode.rasters import as_stored
from .decode.tiff import Tiff
from .windows import Window

_DRIVERS = {"JPEG": "JPEG", "MPO": "JPEG", "PNG": "PNG", "JPEG2000": "JP2OpenJPEG"}  # By Pillow's name.
_GEO_TAGS = (33550, 33922, 34264, 34735, 50844)  # Scale, tie points, matrix, keys and RPCs.
_GDAL_CACHE = 1 << 26  # Bytes. Its own limit is a twentieth of all memory.


@dataclass(frozen=True)
class Georeference:
    """Of the upright image, in rasterio's types and under its keywords. Any may be None."""

    crs: Any
    transform: Any
    gcps: Any
    rpcs: Any


@contextmanager
def gdal() -> Iterator[Any]:
    """rasterio, with a small cache, and with no warning about an image that lies nowhere."""
    import rasterio

    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def read_georeference(
    path: str, tiff: Tiff | None, size: tuple[int, ...]
) -> tuple[Georeference | None, float | None]:
    """Also a TIFF's value for no data, which ArcGIS keeps beside the file.

    GDAL is never asked for pixels, masks or overviews, for which it would open other files with any driver.
    """
    if tiff:
        driver, turn, is_tagged = "GTiff", tiff.orientation, any(tag in tiff.tags for tag in _GEO_TAGS)
    else:
        with opened(path) as file:
            if file.read(6) == deep.NPY_START:
                return None, None
            image = pillow.open_image(file)
            driver, turn = _DRIVERS.get(image.format or "", ""), pillow.orientation(image)
        is_tagged = image.format == "JPEG2000"
    if not (driver and (is_tagged or _has_sidecar(path))):
        return None, None
    with gdal() as rasterio, rasterio.open(os.path.abspath(path), driver=driver) as dataset:
        (gcps, their_crs), rpcs, no_data = dataset.gcps, dataset.rpcs, dataset.nodata if tiff else None
        crs, transform = dataset.crs, None if dataset.transform.is_identity else dataset.transform
    if rpcs and turn != 1:
        raise BadImage("has RPCs and is stored turned, so its mask cannot be placed: reproject it first")
    to_stored = _to_stored(turn, size)
    if transform:
        return Georeference(crs, transform * to_stored, None, rpcs), no_data
    for point in gcps:
        point.col, point.row = ~to_stored * (point.col, point.row)
    return Georeference(their_crs or crs, None, gcps or None, rpcs) if gcps or rpcs else None, no_data


def _has_sidecar(path: str) -> bool:
    stem, suffix = os.path.splitext(path)
    world_files = (f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w", ".wld")
    ends = (f"{suffix}.aux.xml", *world_files, ".tab", ".aux", ".rpb", "_rpc.txt")
    return any(os.path.isfile(stem + each) for end in ends for each in {end, end.lower(), end.upper()})


def _to_stored(turn: int, size: tuple[int, ...]) -> Any:
    """From upright (x, y) to the file's. GDAL places the pixels as they are stored, and ignores the turn."""
    from rasterio import Affine

    origin, right, down = (as_stored(Window(y, x, 0, 0), turn, size) for x, y in ((0, 0), (1, 0), (0, 1)))
    x, y = origin.left, origin.top
    return Affine(right.left - x, down.left - x, x, right.top - y, down.top - y, y)
