"""One image's mask, and the annotations that hold the masks of a listing."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ...images import recent
from ...images.windows import NOT_MARKED, Window
from ..annotations import Annotations
from .legend import Legend

_BAND = 1 << 22  # Pixels that are worked on at once.


class Mask(ABC):
    """A window may reach past its edges, where nothing is labelled."""

    name: str
    height: int
    width: int
    has_objects: bool

    def read(self, window: Window | None = None) -> np.ndarray:
        """uint8 class numbers, and `NOT_MARKED` where there is no label."""
        return self._gathered(window, self._classes, np.uint8(NOT_MARKED))

    def objects(self, window: Window | None = None) -> np.ndarray | None:
        """int32, with one number an object and 0 elsewhere. None if the file does not tell objects apart."""
        return self._gathered(window, self._objects, np.int32(0)) if self.has_objects else None

    @abstractmethod
    def digest(self) -> str:
        """Of its content as stored, in hexadecimal."""

    @abstractmethod
    def _classes(self, window: Window) -> np.ndarray: ...

    @abstractmethod
    def _objects(self, window: Window) -> np.ndarray: ...

    def _gathered(
        self, window: Window | None, read: Callable[[Window], np.ndarray], outside: np.generic
    ) -> np.ndarray:
        whole = Window(0, 0, self.height, self.width)
        window = whole if window is None else window
        result = np.full((window.height, window.width), outside)
        for band in bands(window.clipped(whole)):
            result[band.within(window).slices] = read(band)
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Marks(Annotations):
    """A row with a mask has the label 0, of a class that only stands in.

    Attributes:
        legend: None only where no masks were given, and no run's legend.
        places: Each row's place in `masks`, counted from 1, or 0.
        checksums: Of each row's mask, so that a fingerprint changes with it.
    """

    legend: Legend | None
    masks: tuple[Mask, ...]
    places: Tensor
    checksums: Tensor

    def mask(self, row: int) -> Mask | None:
        return self.masks[int(self.places[row]) - 1] if self.labels[row] >= 0 else None


def bands(window: Window) -> list[Window]:
    """Whole rows, which is how most files are stored."""
    return list(window.split(max(1, _BAND // window.width), window.width)) if window.width else []


def remembered(owner: object, decode: Callable[[], np.ndarray]) -> np.ndarray:
    return recent.remembered(weakref.ref(owner), lambda: (decode(),))[0]
