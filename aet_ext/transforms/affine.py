"""The paper's affine family."""

import math

import torch
from torch import Tensor

from ._geometry import constant
from .base import Transformation


class Affine(Transformation):
    """Shears along x, scales and rotates about the centre, then translates.

    The target is the rotation's cosine and sine, then the translation in x and y, the scale and the shear,
    each mapped from its range onto [-1, 1]. A parameter whose range is one value has the target 0.

    Args:
        degrees: The largest rotation, either way.
        translate: The largest translation, as a fraction of the side.
        scale: The range of the scale.
        shear: The largest shear, in degrees.
        whole_pixels: Whether translations are rounded to whole pixels.
        shear_turns_axis: Whether the shear turns the y axis and keeps its length, as in the authors' program
            and torchvision 0.2.1. If not, it slides each row and keeps areas.
        bounded: Whether the default decoder ends in `tanh`, as the authors' does.

    Example:
        >>> matrices, target = Affine(degrees=15, shear=0).draw(5, (32, 32))
        >>> matrices.shape, target.shape
        (torch.Size([5, 3, 3]), torch.Size([5, 6]))
    """

    continuous = 6

    def __init__(
        self,
        *,
        degrees: float = 180.0,
        translate: float = 0.2,
        scale: tuple[float, float] = (0.7, 1.3),
        shear: float = 30.0,
        whole_pixels: bool = False,
        shear_turns_axis: bool = False,
        bounded: bool = False,
    ) -> None:
        if not 0 <= degrees <= 180:
            raise ValueError(f"degrees must be in [0, 180], got {degrees}")
        if not 0 <= translate <= 1:
            raise ValueError(f"translate is a fraction of the side, in [0, 1], got {translate}")
        if not 0 < scale[0] <= scale[1]:
            raise ValueError(f"scale must be (low, high) with 0 < low <= high, got {scale}")
        if not 0 <= shear < 90:
            raise ValueError(f"shear must be in [0, 90) degrees, got {shear}")
        self.degrees, self.translate, self.scale, self.shear = degrees, translate, scale, shear
        self.whole_pixels, self.shear_turns_axis, self.bounded = whole_pixels, shear_turns_axis, bounded

    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        uniform = 2 * torch.rand(count, 5, device=device, generator=generator, dtype=torch.float32) - 1
        angle = uniform[:, :1] * math.radians(self.degrees)
        varies = (self.translate > 0, self.translate > 0, self.scale[1] > self.scale[0], self.shear > 0)
        translation, scale_and_shear = (uniform[:, 1:] * constant(varies, device)).split(2, dim=1)
        if self.whole_pixels and self.translate > 0:
            reach = constant((self.translate * size[1], self.translate * size[0]), device)
            translation = (translation * reach).round() / reach
        target = torch.cat([angle.cos(), angle.sin(), translation, scale_and_shear], dim=1)
        return self.to_matrices(target, size), target

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        height, width = size
        cos, sin, shift_x, shift_y, scale, shear = target.unbind(1)
        # A decoded cosine and sine need not lie on the unit circle.
        angle = torch.atan2(sin, cos)
        scale = self.scale[0] + (scale + 1) / 2 * (self.scale[1] - self.scale[0])
        slant = torch.tan(shear * math.radians(self.shear))
        xx, yx = scale * angle.cos(), scale * angle.sin()
        xy, yy = -xx * slant - yx, -yx * slant + xx
        if self.shear_turns_axis:
            xy, yy = (each * torch.cos(shear * math.radians(self.shear)) for each in (xy, yy))
        centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
        x = centre_x + shift_x * self.translate * width - xx * centre_x - xy * centre_y
        y = centre_y + shift_y * self.translate * height - yx * centre_x - yy * centre_y
        zero = torch.zeros_like(x)
        return torch.stack([xx, xy, x, yx, yy, y, zero, zero, zero + 1], dim=1).unflatten(1, (3, 3))
