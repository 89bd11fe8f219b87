"""What a run of masks stores beside its networks' weights."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..._support.tensors import prefixed, under
from ...features.space import LinearMap
from ...heads.pixels import PixelClassifier
from ...images import Scene
from ...images.pixel_size import METRES

_NUMBERS = {"uses_network": bool, "region": int, "allowance": float, "pixel_side": float}


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """
    Attributes:
        quick: The quick classifier of all the marks. A student has none.
        untested: The same without the held-out ones, which starts the network off.
        tallies: Of the held-out images or regions, by whichever answers; for a student, against its teacher.
        region: Their side, or 0 for whole images.
        allowance: The mean IoU that the quick classifier loses on a painted image that it has not seen.
        thumbnails: Of the images whose marks were learned, here or by a teacher.
        windows: Where those marks lay: a row of the image's `number_of`, the top, left, height and width.
        pixel_side: Of those images, in metres, or 0 if they do not say.
    """

    projection: LinearMap | None = None
    quick: PixelClassifier | None = None
    untested: PixelClassifier | None = None
    tallies: Tensor
    thumbnails: Tensor
    windows: Tensor
    pixel_side: float = 0.0
    uses_network: bool = False
    region: int = 0
    allowance: float = 0.0

    def tensors(self) -> dict[str, Tensor]:
        modules = {name: getattr(self, name) for name in ("projection", "quick", "untested")}
        numbers = {name: torch.tensor(getattr(self, name), dtype=torch.float64) for name in _NUMBERS}
        parts = prefixed({name: module.state_dict() for name, module in modules.items() if module})
        return (
            parts
            | numbers
            | {"tallies": self.tallies, "thumbnails": self.thumbnails, "windows": self.windows}
        )

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor], oriented: bool) -> Self:
        projection, quick, untested = (
            under(f"{name}.", tensors) for name in ("projection", "quick", "untested")
        )
        return cls(
            projection=LinearMap(**projection) if projection else None,
            quick=PixelClassifier(quick, oriented) if quick else None,
            untested=PixelClassifier(untested, oriented) if untested else None,
            tallies=tensors["tallies"],
            thumbnails=tensors["thumbnails"],
            windows=tensors["windows"],
            **{name: kind(tensors[name]) for name, kind in _NUMBERS.items()},
        )


def number_of(scene: Scene) -> int:
    """By its content."""
    return int(scene.digest(), 16) >> 1


def pixel_side(scenes: Iterable[Scene]) -> float:
    sides = [math.sqrt(size.x * size.y) * METRES[size.unit] for scene in scenes if (size := scene.pixel_size)]
    return statistics.median(sides) if sides else 0.0
