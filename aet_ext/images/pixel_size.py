"""How large a pixel really is, where a file says so. No size is better than a printer's."""

import math
from contextlib import suppress
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from .georeference import Georeference, gdal

METRES = {"pm": 1e-12, "A": 1e-10, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3}
METRES |= {"in": 0.0254, "ft": 0.3048, "ftUS": 1200 / 3937}
_SPELLINGS = {
    **dict.fromkeys(
        ["\u00b5m", "\u03bcm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"], "um"
    ),
    **dict.fromkeys(["\u00e5", "\\u00c5", "\\u212b", "angstrom"], "A"),
    **dict.fromkeys(["meter", "metre"], "m"),
    **dict.fromkeys(["inch", "inches"], "in"),
    "nanometer": "nm",
    "millimeter": "mm",
}
_TIFF_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}
_PRINTING_DPI = (
    72,
    96,
    120,
    144,
    150,
    180,
    200,
    240,
    300,
    350,
    360,
    400,
    600,
    720,
    1200,
    1440,
    2400,
    2880,
    4800,
)


class PixelSize(NamedTuple):
    x: float
    y: float
    unit: str  # A key of `METRES`.


def on_the_ground(place: Georeference, height: int, width: int) -> PixelSize | None:
    """In the map's units where its areas are true, else in metres at the middle. `x * y` is the area.

    Web Mercator's metres are not true, and degrees are no length. A scene that spans many scales has none.
    """
    crs, transform = place.crs, place.transform
    if not (crs and transform and transform.determinant and (crs.is_projected or crs.is_geographic)):
        return None
    ground = _in_metres(place, height, width)
    if crs.is_projected:
        factor = crs.linear_units_factor[1]
        unit = next((name for name, metres in METRES.items() if math.isclose(metres, factor)), "m")
        area = abs(transform.determinant) * factor**2
        if ground is None or abs(ground[0].prod() / area - 1) < 0.02:
            x = math.hypot(transform.a, transform.d) * (factor / METRES[unit])
            return PixelSize(x, abs(transform.determinant) * (factor / METRES[unit]) ** 2 / x, unit)
    if ground is None or not (abs(ground.prod(1) / ground[0].prod() - 1) < 0.05).all():
        return None
    return PixelSize(float(ground[0, 0]), float(ground[0, 1]), "m")


def _in_metres(place: Georeference, height: int, width: int) -> np.ndarray | None:
    """A pixel's two sides, at the middle and in each corner. None if they cannot be put on the Earth."""
    from rasterio import warp
    from rasterio._err import CPLE_BaseError

    pixels = np.array([(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)]) * (width - 1, height - 1)
    xs, ys = place.transform * tuple((pixels[:, None] + [(0, 0), (1, 0), (0, 1)]).reshape(-1, 2).T)
    with gdal(), suppress(CPLE_BaseError), np.errstate(all="ignore"):
        geocentric = np.transpose(warp.transform(place.crs, "EPSG:4978", xs, ys, np.zeros(len(xs))))
        corner, right, down = geocentric.reshape(-1, 3, 3).swapaxes(0, 1)
        x = np.linalg.norm(right - corner, axis=1)
        return np.stack([x, np.linalg.norm(np.cross(right - corner, down - corner), axis=1) / x], 1)
    return None


def calibration(tags: Any, is_transposed: bool) -> PixelSize | None:
    """From a TIFF's tags: OME's or ImageJ's, or else a resolution that no printer would have."""
    description = str(tags.valueof("ImageDescription", ""))
    try:
        (x, unit), (y, y_unit) = _of_ome(description, tags) or _of_resolution(description, tags)
        unit, y_unit = (_SPELLINGS.get(each.lower(), each) for each in (unit, y_unit))
        y *= METRES[y_unit] / METRES[unit]
    except (ArithmeticError, KeyError, TypeError, ValueError, ElementTree.ParseError):
        return None  # It states none, or not in a unit of length.
    if not (0 < x < math.inf and 0 < y < math.inf):
        return None
    # ImageJ and Bio-Formats carry a printing resolution over into their own fields.
    if any(
        math.isclose(METRES["in"] / (x * METRES[unit]), dpi, rel_tol=0.002) for dpi in (1, *_PRINTING_DPI)
    ):
        return None
    return PixelSize(y, x, unit) if is_transposed else PixelSize(x, y, unit)


def _of_ome(description: str, tags: Any) -> list[tuple[float, str]]:
    if description.rstrip().endswith("OME>"):
        for pixels in ElementTree.fromstring(description).iterfind(".//{*}Pixels[@PhysicalSizeX]"):
            if pixels.get("SizeX") == str(tags.valueof("ImageWidth")):
                keys = ("PhysicalSizeX", "PhysicalSizeY")
                return [(float(pixels.attrib[key]), pixels.get(f"{key}Unit", "um")) for key in keys]
    return []


def _of_resolution(description: str, tags: Any) -> list[tuple[float, str]]:
    x, y = (length / pixels for pixels, length in map(tags.valueof, ("XResolution", "YResolution")))
    if description.startswith("ImageJ="):
        fields = dict(line.partition("=")[::2] for line in description.splitlines())
        if "unit" in fields:
            return [(x, fields["unit"]), (y, fields.get("yunit", fields["unit"]))]
    unit = _TIFF_UNITS[tags.valueof("ResolutionUnit", 2)]
    # Writers put any number to the inch, and some put their usual one to the centimetre.
    if (unit == "in" and x >= 1 / 1200) or (
        unit == "cm" and (x > 1 / 50 or round(1 / x, 3) in (72, 96, 300))
    ):
        raise ValueError("not a calibration")
    return [(side * (METRES[unit] / METRES["um"]), "um") for side in (x, y)]
