"""The files of shapes that LabelMe, COCO, QuPath, QGIS, ImageJ and YOLO write."""

import base64
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..._support import messages
from ..._support.errors import InputError, reading
from ...images.decode import Original
from ..tables.text import read_file
from .fit import Size
from .geojson import read_geojson
from .shapes import Figure, Geometry, Outlines, Runs, Shape

Objects = list[list[Shape]]  # One object may be drawn in several parts.
# What ImageJ and roifile call a shape by themselves.
_UNNAMED = re.compile(r"(?i)(roi)?[\W_\d]*|F\d+-C\d+|[\da-f]{8}(-[\da-f]+){4}")


class Drawing(NamedTuple):
    """What a file says of one image."""

    path: Path
    format: str
    objects: Callable[[Original, Size], Objects]  # Some formats need the image to place them.
    image: str = ""  # As the file names it.
    size: Size | None = None


def read_drawings(path: Path) -> list[Drawing] | None:
    """None if it is some other kind of file."""
    with reading(path, "a file of shapes"):
        if path.suffix.lower() in (".roi", ".zip"):
            return _imagej(path)
        text = read_file(path).text if path.stat().st_size else ""
        if path.suffix.lower() == ".txt":
            return _yolo(path, text)
        content = json.loads(text)
        first = content[0] if isinstance(content, list) and content else content
        if isinstance(content, dict) and "shapes" in content:
            return [_labelme(path, content)]
        if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
            return _coco(path, content)
        if content == [] or (
            isinstance(first, dict) and {"features", "geometry", "coordinates"} & set(first)
        ):
            return [Drawing(path, "GeoJSON", lambda image, size: read_geojson(path, content, image, size))]
    return None


def _labelme(path: Path, content: dict[str, Any]) -> Drawing:
    objects: Objects = []
    groups: dict[object, int] = {}
    for number, entry in enumerate(content["shapes"]):
        label, kind = (
            "" if entry["label"] is None else str(entry["label"]),
            entry.get("shape_type") or "polygon",
        )
        points = np.array(entry["points"], float).reshape(-1, 2)
        shape: Shape
        if kind == "mask":
            patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(entry["mask"]))).convert("L")) > 0
            shape = Runs.of_patch(label, patch, round(points[0, 1]), round(points[0, 0]))
        elif kind in ("circle", "point"):
            radius = 5 if kind == "point" else np.linalg.norm(points[1] - points[0])
            shape = Figure(
                label, "ellipse", np.array([points[0] - radius, points[0] + radius]), kind == "point"
            )
        elif kind == "rectangle":
            shape = Figure(label, kind, np.array([points.min(0), points.max(0)]))
        elif kind in ("line", "linestrip"):
            shape = Figure(label, "line", points)
        elif kind in ("polygon", "oriented_rectangle") and len(points) > 2:
            shape = Figure(label, "polygon", points)
        else:
            raise ValueError(f"shape {number + 1} is a {kind} of {len(points)} points, which cannot be drawn")
        group = entry.get("group_id")
        place = groups.setdefault(number if group is None else (label, group), len(objects))
        objects += [[]] if place == len(objects) else []
        objects[place].append(shape)
    return Drawing(
        path, "LabelMe", lambda *_: objects, content.get("imagePath") or "", _size(content, "image")
    )


def _coco(path: Path, content: dict[str, Any]) -> list[Drawing]:
    names = {str(each["id"]): str(each["name"]) for each in content["categories"]}
    images = {str(each["id"]): each for each in content["images"]}
    objects: dict[str, Objects] = defaultdict(list)
    for entry in content["annotations"]:
        image, category, outline = (
            str(entry["image_id"]),
            str(entry["category_id"]),
            entry.get("segmentation"),
        )
        title = f"annotation {entry.get('id', '')}".strip()
        if image not in images or category not in names:
            raise ValueError(f"{title} has an image or a category that the file does not list")
        if not outline:
            raise ValueError(f"{title} has no segmentation, and a box is not a mask")
        if isinstance(outline, dict):
            if _size(images[image]) not in (None, size := tuple(outline["size"])):
                raise ValueError(f"{title} is {size[0]}x{size[1]}, which is not the size of its image")
            images[image] |= {"height": size[0], "width": size[1]}
            objects[image].append([Runs.of(names[category], outline["counts"], *size)])
            continue
        parts = [
            np.array(part, float).reshape(-1, 2) for part in (outline if np.ndim(outline[0]) else [outline])
        ]
        if parts := [part for part in parts if len(part) > 2]:  # Fewer points cover nothing.
            objects[image].append([Outlines(names[category], parts)])
    # Tools list every image of a project, whether or not anyone has looked at it.
    if 0 < len(objects) < len(images):
        is_begun = 2 * len(objects) < len(images)
        meaning = (
            "not painted yet" if is_begun else "all background. If they are not painted yet, unlist them"
        )
        messages.warn(
            f"{len(images) - len(objects):,} images of {path} have no shape, and count as {meaning}"
        )
        images = {key: each for key, each in images.items() if key in objects or not is_begun}
    return [
        Drawing(path, "COCO", lambda *_, key=key: objects[key], each["file_name"], _size(each))  # type: ignore[misc]
        for key, each in images.items()
    ]


def _size(entry: dict[str, Any], prefix: str = "") -> Size | None:
    height, width = (entry.get(prefix + side.title() if prefix else side) for side in ("height", "width"))
    return (int(height), int(width)) if height and width else None


def _yolo(path: Path, text: str) -> list[Drawing] | None:
    lines = {n: line.split() for n, line in enumerate(text.splitlines(), 1) if line.strip(" \t\x1a")}
    if lines and not any(
        re.fullmatch(r"\d+(\.0*)?( [-+.,\de]+){4,}", " ".join(row)) for row in lines.values()
    ):
        return None
    rows = []
    for number, row in lines.items():
        if len(row) in (5, 6):
            raise ValueError(f"line {number} is a box, not a polygon: export for segmentation")
        try:
            label, points = float(row[0]), np.array(row[1:], np.float32).reshape(-1, 2)
        except ValueError:
            raise ValueError(f"line {number} is not a class's number followed by pairs of x and y") from None
        if len(points) < 3 or label < 0 or not label.is_integer() or not (np.abs(points - 0.5) < 0.6).all():
            raise ValueError(f"line {number} is not a class's number and three or more points from 0 to 1")
        rows.append((int(label), points))

    def objects(_: Original, size: Size) -> Objects:
        return [
            [Figure(label, "contour", points * np.array(size[::-1], np.float32))] for label, points in rows
        ]

    return [Drawing(path, "YOLO", objects)]


def _imagej(path: Path) -> list[Drawing] | None:
    import zipfile

    import roifile

    if path.suffix.lower() == ".roi":
        contents = [path.read_bytes()]
    else:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if re.fullmatch(r"(?i)(.*/)?[^./][^/]*\.roi", name)]
            contents = list(map(archive.read, names))
    rois = list(map(roifile.ImagejRoi.frombytes, contents))
    if len({(roi.z_position, roi.t_position) for roi in rois} - {(0, 0)}) > 1:
        raise InputError(f"{path} has shapes on several slices: save the shapes of one image a file")
    objects = [[_roi(roi)] for roi in rois]
    return [Drawing(path, "ImageJ", lambda *_: objects)] if rois else None


def _roi(roi: Any) -> Shape:
    import shapely

    kind, width = roi.roitype.name, roi.float_stroke_width or roi.stroke_width
    name = roi.name.removesuffix(".roi")
    # `cell-1` and `cell-2` are of one class.
    label = roi.group or (None if _UNNAMED.fullmatch(name) else re.sub(r"[\W_\d]+$", "", name))
    if roi.subtype.name in ("TEXT", "IMAGE", "ARROW"):
        raise ValueError(f"{roi.name!r} is an overlay of kind {roi.subtype.name.lower()}: delete it")
    rings = [np.asarray(ring, float) for ring in roi.coordinates(multi=True)]
    if kind == "POINT":
        return Geometry(label, shapely.multipoints(rings[0] + 0.5), stroke=True)
    if kind in ("LINE", "FREELINE", "POLYLINE", "ANGLE"):
        line = shapely.linestrings(rings[0] + 0.5)
        return Geometry(label, line.buffer(width / 2, cap_style="flat") if width > 1 else line, stroke=True)
    if kind == "OVAL":  # roifile's has only 32 sides.
        angles, half = (
            np.linspace(0, 2 * np.pi, 720),
            np.array([roi.right - roi.left, roi.bottom - roi.top]) / 2,
        )
        rings = [(roi.left, roi.top) + half * (1 + np.c_[np.cos(angles), np.sin(angles)])]
    # Rings are filled by the even-odd rule, so a second one is a hole or another part, as it lies.
    area = shapely.Polygon(rings[0], rings[1:])
    if radius := min(roi.rounded_rect_arc_size, roi.right - roi.left - 1, roi.bottom - roi.top - 1) / 2:
        area = area.buffer(-radius).buffer(radius) if radius > 0 and kind == "RECT" else area
    return Geometry(label, area)
