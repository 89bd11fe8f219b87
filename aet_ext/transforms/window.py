"""Homographies that show a part of the image."""

import math

import torch
from torch import Tensor

from ..ops import homography_from_points
from ._geometry import UNIT_CORNERS, constant, unit_to_pixels
from .base import Transformation
from .view import _WIDEST

# How far a window may reach over the image's edge. Without that, a large one has no place to decode.
_OVERHANG = 0.05
# Of a uniform draw from -1 to 1.
_DEVIATION = 1 / math.sqrt(3)


class Window(Transformation):
    """Stretches a random quadrilateral of the image over the whole frame.

    The target has the eight independent ways in which four corners can move, each with a mean of 0 and a
    deviation near 1: across, down, area, shape, tilt, shear and the two tapers of perspective.

    Args:
        smallest_area: The window's least area, as a fraction of the image's.
        degrees: The largest tilt, either way.
        shift: How far the shear and each taper may move a corner, as a fraction of the window's side.

    Example:
        >>> matrices, target = Window(degrees=10).draw(5, (32, 32))
        >>> torch.allclose(Window(degrees=10).to_matrices(target, (32, 32)), matrices)
        True
    """

    continuous = 8

    def __init__(self, *, smallest_area: float = 0.3, degrees: float = 20.0, shift: float = 0.05) -> None:
        if not 0 < smallest_area <= 1:
            raise ValueError(f"smallest_area must be above 0 and at most 1, got {smallest_area}")
        if not 0 <= degrees <= 180:
            raise ValueError(f"degrees must be from 0 to 180, got {degrees}")
        if not 0 <= shift <= 0.12:
            raise ValueError(f"shift must be from 0 to 0.12, so that corners cannot fold over, got {shift}")
        self.smallest_area, self.degrees, self.shift = smallest_area, degrees, shift
        self._usual_room = (1 - math.sqrt((1 + smallest_area) / 2)) / 2 + _OVERHANG

    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        uniform = 2 * torch.rand(count, 8, device=device, generator=generator, dtype=torch.float32) - 1
        room = ((1 - self._sides(uniform)) / 2 + _OVERHANG).relu()
        target = torch.cat([uniform[:, :2] * room / self._usual_room, uniform[:, 2:]], 1) / _DEVIATION
        return self.to_matrices(target, size), target

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        moves, corners = target * _DEVIATION, constant(UNIT_CORNERS, target.device)
        tilt, shear, tapers = moves[:, 4:5], moves[:, 5:6, None], moves[:, None, 6:]
        signs = 2 * corners - 1
        bent = signs / 2 + self.shift * (shear * signs.flip(1) + tapers * signs.prod(1, keepdim=True))
        x, y = (bent * self._sides(moves)[:, None]).unbind(2)
        angle, oblong = tilt * math.radians(self.degrees), size[1] / size[0]
        tilted = [angle.cos() * x - angle.sin() * y / oblong, angle.sin() * x * oblong + angle.cos() * y]
        window = torch.stack(tilted, 2) + 0.5 + self._usual_room * moves[:, None, :2]
        return unit_to_pixels(homography_from_points(window, corners.expand_as(window), validate=False), size)

    def _sides(self, moves: Tensor) -> Tensor:
        # A decoder's guess can lie outside the range, and an area must be positive.
        area = 1 - (1 - self.smallest_area) * (1 - moves[:, 2].clamp(min=-1)) / 2
        shape = _WIDEST ** moves[:, 3]
        return torch.stack([area * shape, area / shape], 1).sqrt()
