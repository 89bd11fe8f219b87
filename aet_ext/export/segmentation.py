"""What segmenting some images gives, and its tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import numpy as np

from ..images import Scene
from .scene_objects import MEASURES
from .tables import write_table

T = TypeVar("T")
Row = dict[str, Any]
_IN_UNITS = ("physical_area", "unit")


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`masks` has a uint8 `H x W` array of class numbers for each of `paths`, with 255 for no data.

    `areas` and `objects` are the rows of the tables, which `pandas.DataFrame` takes. `object_masks` holds the
    objects' numbers as int32, and `confidence` is uint8. What was not asked for is None.
    """

    paths: Sequence[str] = field(repr=False)
    classes: tuple[str, ...]
    masks: Sequence[np.ndarray] = field(repr=False)
    areas: Sequence[Row] = field(repr=False)
    objects: Sequence[Row] | None = field(default=None, repr=False)
    object_masks: Sequence[np.ndarray] | None = field(default=None, repr=False)
    confidence: Sequence[np.ndarray] | None = field(default=None, repr=False)


class Lazy(Sequence[T]):
    """Makes each item when it is asked for, since all of them might not fit in memory."""

    def __init__(self, length: int, make: Callable[[int], T]) -> None:
        self._numbers, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        found = self._numbers[index]
        return list(map(self._make, found)) if isinstance(found, range) else self._make(found)


class Tables:
    """Areas in a file's own units are there if any image states a pixel's size."""

    def __init__(self, scenes: Sequence[Scene], classes: tuple[str, ...]) -> None:
        self._scenes, self._classes = scenes, classes
        self._units = _IN_UNITS if any(scene.pixel_size for scene in scenes) else ()
        self.area_columns = ("path", "class", "pixels", "share", *self._units)
        self.object_columns = ("path", *(MEASURES.names or ()), *self._units)

    def areas(self, pixels: Sequence[np.ndarray]) -> list[Row]:
        """A share is of the pixels that hold data."""
        return [
            self._row(self.area_columns, scene, count, name, count, count / total if total else None)
            for scene, counts in zip(self._scenes, pixels, strict=True)
            for total in [int(counts.sum())]
            for name, count in zip(self._classes, counts.tolist(), strict=True)
        ]

    def objects(self, measures: Sequence[np.ndarray]) -> Sequence[Row]:
        owners = np.repeat(np.arange(len(measures)), list(map(len, measures)))
        joined = np.concatenate([np.zeros(0, MEASURES), *measures])

        def row(index: int) -> Row:
            kind, number, area, *rest = joined[index].item()
            scene = self._scenes[owners[index]]
            return self._row(self.object_columns, scene, area, self._classes[kind], number, area, *rest)

        return Lazy(len(joined), row)

    def _row(self, columns: Sequence[str], scene: Scene, pixels: int, *cells: object) -> Row:
        size = scene.pixel_size
        in_units = (pixels * size.x * size.y, f"{size.unit}^2") if size else (None, None)
        return dict(zip(columns, (scene.name, *cells, *in_units[: len(self._units)]), strict=True))


def write_rows(file: BinaryIO, columns: Sequence[str], rows: Sequence[Row]) -> None:
    write_table(file, columns, ([_cell(column, row[column]) for column in columns] for row in rows))


def _cell(column: str, value: Any) -> str | float:
    if isinstance(value, float):  # Four decimals would turn a rare class, or an area in a large unit, into 0.
        return f"{value:.10g}" if column in ("share", "physical_area") else value
    return "" if value is None else str(value)
