"""A scene as a model of masks sees it: shrunk, padded to whole cells, scaled in value, and cut into tiles."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import spread
from ..images.windows import Window
from ..models.unet import CELL

# In cells. A transformer's time grows with the square of a tile's area, and its answers fray at the edge.
_TILE, OVERLAP = 16, 2
_MEASURED_TILES = 64


class Readable(Protocol):
    """As a `Scene` is."""

    @property
    def height(self) -> int: ...

    @property
    def width(self) -> int: ...

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]: ...


class Tile(NamedTuple):
    """Neighbours' windows overlap. Their cores do not, and cover the canvas."""

    canvas: "Canvas"
    window: Window
    core: Window


@dataclass(frozen=True)
class Scaling:
    """How values are centred and scaled. With `own`, by each image's contrast, or `std` if more."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    own: bool = False

    def of(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """What to subtract from `... x C x pixels` and to divide them by, each as `... x C x 1 x 1`."""
        level, contrast = (values.new_tensor(each)[:, None] for each in (self.mean, self.std))
        if self.own:
            level, measured = ground_and_contrast(values)
            contrast = torch.maximum(measured, contrast)
        return level[..., None], contrast[..., None]


@dataclass(frozen=True, eq=False)
class Canvas:
    """Its windows are in its own pixels, each of which is `shrink` of the scene's a side."""

    scene: Readable
    shrink: int
    scaling: Scaling

    @property
    def whole(self) -> Window:
        """The scene's own pixels."""
        return Window(0, 0, self.scene.height, self.scene.width)

    @property
    def window(self) -> Window:
        return self.covering(self.whole)

    def covering(self, part: Window) -> Window:
        """The whole cells under a window of the scene's own pixels."""
        side = CELL * self.shrink
        top, left = part.top // side, part.left // side
        bottom, right = math.ceil(part.bottom / side), math.ceil(part.right / side)
        return Window(top, left, bottom - top, right - left).scaled(CELL)

    def read(self, window: Window) -> tuple[Tensor, Tensor]:
        """`C x H x W` from 0 to 1, and which pixels hold data."""
        wanted = window.scaled(self.shrink)
        inside = wanted.clipped(self.whole)
        pixels, has_data = self.scene.read(inside)
        margins = (0, wanted.width - inside.width, 0, wanted.height - inside.height)
        present = (
            torch.ones(pixels.shape[1:], dtype=torch.bool) if has_data is None else torch.tensor(has_data)
        )
        middle = slice(self.shrink // 2, None, self.shrink)
        return shrunk(torch.from_numpy(pixels), margins, self.shrink), F.pad(present, margins)[middle, middle]

    def scaled(self, pixels: Tensor) -> Tensor:
        level, contrast = (each.to(pixels.device) for each in self._scaling)
        return (pixels - level) / contrast

    def values(self, most: int = _MEASURED_TILES) -> Tensor:
        """`C x pixels` with data: all of them, or those of `most` tiles. A scene with none gives its fill."""
        parts = [self.read(self.tiles[row].core) for row in spread(len(self.tiles), most).tolist()]
        values = torch.cat([pixels[:, has_data] for pixels, has_data in parts], 1)
        return values if values.numel() else parts[0][0].flatten(1)

    @cached_property
    def tiles(self) -> list[Tile]:
        """Of equal size, row by row."""
        rows, columns = (_spans(side // CELL) for side in self.window[2:])
        return [
            Tile(self, *(Window(y, x, high, wide) for (y, high), (x, wide) in zip(row, column, strict=True)))
            for row, column in itertools.product(rows, columns)
        ]

    @cached_property
    def _scaling(self) -> tuple[Tensor, Tensor]:
        return self.scaling.of(self.values() if self.scaling.own else torch.zeros(0))


def shrunk(pixels: Tensor, margins: tuple[int, int, int, int], shrink: int) -> Tensor:
    padded = F.pad(pixels, margins, mode="replicate")
    return F.avg_pool2d(padded, shrink) if shrink > 1 else padded


def ground_and_contrast(values: Tensor) -> tuple[Tensor, Tensor]:
    """About the median of the last axis, by means alone so that it exports; and the deviation from it."""
    ground = values.mean(-1, keepdim=True)
    for _ in range(6):
        distances = (values - ground).abs()
        weights = 1 / (distances + 0.1 * distances.mean(-1, keepdim=True) + 1e-6)
        ground = (values * weights).mean(-1, keepdim=True) / weights.mean(-1, keepdim=True)
    return ground, (values - ground).square().mean(-1, keepdim=True).sqrt()


def _spans(cells: int) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Along one side, each tile's start and length in pixels, and its core's."""
    count = max(1, math.ceil((cells - OVERLAP) / _TILE))
    side = math.ceil((cells + OVERLAP * (count - 1)) / count)
    starts = [CELL * (number * (cells - side) // max(1, count - 1)) for number in range(count)]
    cuts = [0, *((a + CELL * side + b) // 2 for a, b in itertools.pairwise(starts)), CELL * cells]
    cores = [(first, last - first) for first, last in itertools.pairwise(cuts)]
    return [((start, CELL * side), core) for start, core in zip(starts, cores, strict=True)]
