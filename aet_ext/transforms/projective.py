"""The paper's projective family."""

import itertools

import torch
from torch import Tensor

from ..ops import homography_from_points
from ._geometry import UNIT_CORNERS, adjugate, constant, unit_to_pixels
from .base import Transformation

_TURNED_CORNERS = tuple(UNIT_CORNERS[turns:] + UNIT_CORNERS[:turns] for turns in range(4))


class Projective(Transformation):
    """Scales the four corners about the centre, turns them by quarters, and moves each on its own.

    The target is the eight coefficients of the output-to-input map in coordinates where the image spans
    [0, 1], standardised. The default standardisation is the authors' for side 32, in those coordinates.

    Args:
        scale: The range of the scale.
        shift: How far a corner may move in x and in y, as a fraction of the side.
        quarter_turns: Whether to turn by 0, 90, 180 or 270 degrees.
        whole_pixels: Whether corners move by whole pixels.
        target_mean: Subtracted from the coefficients.
        target_std: What they are then divided by.

    Example:
        >>> matrices, target = Projective(quarter_turns=False).draw(5, (32, 32))
        >>> matrices.shape, target.shape
        (torch.Size([5, 3, 3]), torch.Size([5, 8]))
    """

    continuous = 8

    def __init__(
        self,
        *,
        scale: tuple[float, float] = (0.8, 1.2),
        shift: float = 0.125,
        quarter_turns: bool = True,
        whole_pixels: bool = True,
        target_mean: tuple[float, ...] = (0.0, 0.0, 0.5, 0.0, 0.0, 0.5, 0.0, 0.0),
        target_std: tuple[float, ...] = (1.0, 1.0, 0.625, 1.0, 1.0, 0.625, 0.48, 0.48),
    ) -> None:
        if not 0 < scale[0] <= scale[1]:
            raise ValueError(f"scale must be (low, high) with 0 < low <= high, got {scale}")
        if len(target_mean) != 8 or len(target_std) != 8 or min(target_std) <= 0:
            raise ValueError("target_mean and target_std need eight values each, the deviations positive")
        _check_shift(shift, scale[0])
        self.scale, self.shift = scale, shift
        self.quarter_turns, self.whole_pixels = quarter_turns, whole_pixels
        self.target_mean, self.target_std = tuple(target_mean), tuple(target_std)

    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        uniform = torch.rand(count, 10, device=device, generator=generator, dtype=torch.float32)
        turns = (uniform[:, 0] * (4 if self.quarter_turns else 1)).long()
        scale = self.scale[0] + (self.scale[1] - self.scale[0]) * uniform[:, 1, None, None]
        moved = (constant(_TURNED_CORNERS, device)[turns] - 0.5) * scale + 0.5
        moved = moved + self._shifts(uniform[:, 2:].reshape(count, 4, 2), size)

        corners = constant(UNIT_CORNERS, device).expand(count, 4, 2)
        backward = homography_from_points(moved, corners, validate=False)
        coefficients = backward.flatten(1)[:, :8]
        target = (coefficients - constant(self.target_mean, device)) / constant(self.target_std, device)
        return unit_to_pixels(adjugate(backward), size), target

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        device = target.device
        coefficients = target * constant(self.target_std, device) + constant(self.target_mean, device)
        backward = torch.nn.functional.pad(coefficients, (0, 1), value=1.0).unflatten(1, (3, 3))
        return unit_to_pixels(adjugate(backward), size)

    def _shifts(self, uniform: Tensor, size: tuple[int, int]) -> Tensor:
        if not self.whole_pixels:
            return (2 * uniform - 1) * self.shift
        height, width = size
        reach = constant((int(self.shift * width), int(self.shift * height)), uniform.device)
        return ((uniform * (2 * reach + 1)).floor() - reach) / constant((width, height), uniform.device)


def _check_shift(shift: float, scale: float) -> None:
    """Refuses ranges in which the corners can fold over, or the target is unbounded."""
    if 0 <= shift < scale / 4:
        corners = torch.tensor(UNIT_CORNERS, dtype=torch.float64, device="cpu").expand(256, 4, 2)
        signs = corners.new_tensor(list(itertools.product((-1, 1), repeat=8))).view(256, 4, 2)
        backward = homography_from_points((corners - 0.5) * scale + 0.5 + shift * signs, corners)
        # The coefficients are divided by the divisor at the origin, so the horizon must stay clear of it.
        divisor_at_centre = backward[:, 2, :2].sum(1) / 2 + 1
        if (divisor_at_centre > 0).all():
            return
    raise ValueError(
        f"shift={shift} does not fit a scale as small as {scale}: it must be at least 0, and small enough "
        "that the corners cannot fold over or bring the horizon into the picture"
    )
