"""GeoJSON, in pixels as QuPath writes it, or in a map's coordinates as QGIS does."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..._support.errors import InputError
from ...images.decode import Original
from .fit import Size
from .rasters import open_map
from .shapes import Geometry, Shape

_CLASS_KEYS = (
    "classification",
    "class.?name",
    "class",
    "label",
    "category",
    "class.?id",
    "land.?cover",
    "type",
)
_QUPATH_KEYS = {"objectType", "object_type", "isLocked"}


def read_geojson(path: Path, content: Any, image: Original, size: Size) -> list[list[Shape]]:
    import shapely

    entries = content if isinstance(content, list) else content.get("features", [content])
    entries = [each for each in entries if each.get("geometry", each)]  # QGIS keeps rows with no shape.
    properties = [each.get("properties") or {} for each in entries]
    shapes = np.array([shapely.geometry.shape(each.get("geometry", each)) for each in entries], object)
    if not entries:
        return []
    is_qupath = any(_QUPATH_KEYS & each.keys() for each in properties)
    if len({str(each.get("geometry", each).get("plane")) for each in entries}) > 1:
        raise InputError(f"{path} has shapes on several slices: save the shapes of one image a file")
    if not is_qupath:
        crs = isinstance(content, dict) and (content.get("crs") or {}).get("properties", {}).get("name")
        shapes = _in_pixels(path, shapes, crs or None, image, size)
    labels = _labels(path, properties, is_qupath)
    if is_qupath:
        tree = shapely.STRtree(shapely.point_on_surface(shapely.make_valid(shapes)))
        for number, (label, own) in enumerate(zip(labels, properties, strict=True)):
            is_annotation = own.get("objectType", own.get("object_type", "annotation")) == "annotation"
            if is_annotation and label in (None, "Region*"):
                inside = shapes[tree.query(shapes[number], "contains")]
                # A frame around other shapes says where all was marked.
                if label or (shapely.area(inside) < shapes[number].area / 2).any():
                    labels[number] = "background"
            elif str(label).endswith("*"):
                labels[number] = "ignore"
    return [
        [Geometry(label, part, stroke=bool(shapely.get_dimensions(part) < 2))]
        for label, shape in zip(labels, shapes, strict=True)
        for part in shapely.get_parts(shapely.get_parts(shape))
        if not part.is_empty
    ]


def _labels(path: Path, properties: list[dict[str, Any]], is_qupath: bool) -> list[str | int | None]:
    keys = list(dict.fromkeys(key for each in properties for key in each))
    wanted = _CLASS_KEYS[:1] if is_qupath else _CLASS_KEYS
    found = [key for pattern in wanted for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]
    # With another name, a property whose values repeat is as likely to be the class as not.
    kinds = {key: len({str(each.get(key)) for each in properties}) for key in keys}
    if not found and not is_qupath and (likely := [key for key in keys if 1 < kinds[key] < len(properties)]):
        if likely != ["name"]:
            raise InputError(
                f"{path} has no property called class. If {likely[0]!r} holds the classes, rename it; "
                "if all shapes are of one class, add that property"
            )
        found = likely
    if not found and "name" in keys and not is_qupath and len(keys) == 1:
        found = keys
    labels: list[str | int | None] = []
    for value in (each.get(found[0]) if found else None for each in properties):
        if isinstance(value, dict):
            value = value.get("name") or ": ".join(value.get("names", ()))
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        labels.append(value if value is None or (type(value) is int and value >= 0) else str(value) or None)
    return labels


def _in_pixels(path: Path, shapes: np.ndarray, crs: str | None, image: Original, size: Size) -> np.ndarray:
    import shapely
    from rasterio import warp

    frame, own, place = shapely.box(0, 0, size[1], size[0]), None, None
    if isinstance(image, str):
        with suppress(OSError), open_map(image) as file:
            own, place = file.crs, None if file.transform.is_identity else ~file.transform

    def moved(points: np.ndarray, source: Any) -> np.ndarray:
        x, y = map(np.array, warp.transform(source, own, *points.T)) if own and source != own else points.T
        return np.c_[x, y, np.ones(len(x))] @ np.reshape(list(place or ()), (3, 3))[:2].T

    left, bottom, right, top = shapely.total_bounds(shapes)
    may_be_degrees = max(abs(left), abs(right)) <= 180 and max(abs(bottom), abs(top)) <= 90
    # The standard says degrees, but some tools write the image's own units and do not say so.
    for source in ([crs] if crs else ["OGC:CRS84", own] if may_be_degrees else [own]) if place else ():
        with suppress(Exception):  # GDAL's errors for points outside a projection have no public class.
            pixels = shapely.transform(shapes, lambda points: moved(points, source))  # noqa: B023
            if (on := shapely.intersects(shapely.envelope(pixels), frame)).any():
                return np.where(on, pixels, shapely.Point())
    corners = np.reshape(shapely.bounds(shapes), (-1, 2, 2))
    is_tiny = may_be_degrees and max(right - left, top - bottom) < 2 and np.ptp(corners, axis=1).max() < 1
    if crs or is_tiny or not shapely.intersects(shapely.envelope(shapes), frame).any():
        cause = "none of its shapes lies on" if place else "there is no georeference in"
        raise InputError(
            f"{path} is not in its image's pixels, and {cause} the image. Give the GeoTIFF that it was drawn "
            "on, and save the shapes in that file's coordinate system"
        )
    return shapes
