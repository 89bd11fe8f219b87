"""Shapes, each drawn into a window as the tool that made it would draw it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ...images.windows import Window


@dataclass(frozen=True, eq=False)
class Shape(ABC):
    label: str | int | None  # A class's name or number, if it has one.

    def __post_init__(self) -> None:
        if isinstance(self.label, str):  # A name must fit a line of classes.txt.
            object.__setattr__(self, "label", " ".join(self.label.replace("\0", "").split()) or None)

    @property
    def is_stroke(self) -> bool:
        return False

    @property
    @abstractmethod
    def corners(self) -> np.ndarray:
        """Points, as x and y, whose bounds hold it."""

    @abstractmethod
    def draw(self, window: Window) -> np.ndarray:
        """Booleans."""

    @property
    def content(self) -> bytes:
        return self.corners.tobytes()

    @cached_property
    def box(self) -> Window:
        if not (np.abs(self.corners) < 1e9).all():
            raise ValueError("a shape has a coordinate that is no finite number")
        left, top = (np.floor(self.corners.min(0)).astype(int) - 1).tolist()
        right, bottom = (np.ceil(self.corners.max(0)).astype(int) + 2).tolist()
        return Window(top, left, bottom - top, right - left)


@dataclass(frozen=True, eq=False)
class Figure(Shape):
    """LabelMe's and YOLO's, which cover their outline's pixels too."""

    kind: str  # A method of `ImageDraw`, or "contour" for a polygon as OpenCV fills it.
    points: np.ndarray
    is_dot: bool = False

    @property
    def is_stroke(self) -> bool:
        return self.is_dot or self.kind == "line"

    @property
    def corners(self) -> np.ndarray:
        return np.r_[self.points - 6, self.points + 6] if self.kind == "line" else self.points

    def draw(self, window: Window) -> np.ndarray:
        pen = ImageDraw.Draw(canvas := Image.new("1", (window.width, window.height)))
        points = list(map(tuple, (np.trunc(self.points) - (window.left, window.top)).tolist()))
        if self.kind == "line":
            pen.line(points, fill=1, width=10, joint="curve")
        elif self.kind == "contour":
            pen.polygon(points, fill=1)
            pen.line([*points, points[0]], fill=1)
        else:
            getattr(pen, self.kind)(points, fill=1, outline=1)
        return np.asarray(canvas)


@dataclass(frozen=True, eq=False)
class Geometry(Shape):
    """QuPath's, ImageJ's and a map's, which cover the pixels whose centres they hold."""

    geometry: Any  # Of shapely.
    stroke: bool = False

    @property
    def is_stroke(self) -> bool:
        return self.stroke

    @property
    def corners(self) -> np.ndarray:
        import shapely

        return shapely.get_coordinates(self.geometry)

    def draw(self, window: Window) -> np.ndarray:
        from rasterio import Affine, features

        place = Affine.translation(window.left, window.top)
        return features.rasterize([self.geometry], window[2:], transform=place, dtype="uint8") > 0


@dataclass(frozen=True, eq=False)
class Outlines(Shape):
    """COCO's polygons."""

    parts: list[np.ndarray]

    @property
    def corners(self) -> np.ndarray:
        return np.concatenate(self.parts)

    def draw(self, window: Window) -> np.ndarray:
        from pycocotools import mask

        parts = [(part - (window.left, window.top)).ravel().tolist() for part in self.parts]
        counts = mask.merge(mask.frPyObjects(parts, window.height, window.width))["counts"]
        return Runs.of(None, counts, *window[2:]).draw(Window(0, 0, *window[2:]))


@dataclass(frozen=True, eq=False)
class Runs(Shape):
    """Pixels as runs down the columns of `frame`. pycocotools can only decode a whole image of them."""

    ends: np.ndarray  # The first run is of pixels outside the shape.
    frame: Window

    @staticmethod
    def of(label: str | None, counts: str | bytes | list[int], height: int, width: int) -> "Runs":
        ends = np.cumsum(counts if isinstance(counts, list) else _unpacked(counts))
        if ends[-1] != height * width or (np.diff(ends) < 0).any():
            raise ValueError(f"its run lengths do not add up to {height}x{width} pixels")
        return Runs(label, ends, Window(0, 0, height, width))

    @staticmethod
    def of_patch(label: str, patch: np.ndarray, top: int, left: int) -> "Runs":
        ends = np.flatnonzero(np.diff(np.r_[False, patch.T.ravel()]))
        return Runs(label, np.r_[ends, patch.size], Window(top, left, *patch.shape))

    @property
    def corners(self) -> np.ndarray:
        stops = self.ends[1::2] - 1
        x, y = np.divmod(np.stack([self.ends[::2][: len(stops)], stops]), self.frame.height)
        y = np.where(x[0] == x[1], y, [[0], [self.frame.height - 1]])
        return np.c_[x.ravel() + self.frame.left, y.ravel() + self.frame.top] if x.size else np.zeros((1, 2))

    def draw(self, window: Window) -> np.ndarray:
        top, left = window.top - self.frame.top, window.left - self.frame.left
        y, x = np.ogrid[top : top + window.height, left : left + window.width]
        inside = (y >= 0) & (y < self.frame.height) & (x >= 0) & (x < self.frame.width)
        return inside & (np.searchsorted(self.ends, x * self.frame.height + y, "right") % 2 == 1)


def _unpacked(text: str | bytes) -> list[int]:
    """COCO's text has five bits a letter, and each run as its difference from the last of its kind."""
    counts: list[int] = []
    number = shift = 0
    for letter in text.encode() if isinstance(text, str) else text:
        bits = letter - ord("0")
        number, shift = number | (bits & 31) << shift, shift + 5
        if not bits & 32:
            counts.append(number - ((bits & 16) << (shift - 4)) + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return counts
