"""Twin of the antialiasing filter. csrc/math/area_filter.h explains its shape."""

from typing import NamedTuple

import torch
from torch import Tensor

LONGEST_SIDE = 64

_LEAST_SHRINKING, _MOST_SHRINKING = 1.002, 1e9


class _Stretch(NamedTuple):
    """A Jacobian as a part that turns and a part that mirrors. Their sizes add up to its longest stretch."""

    turning: Tensor
    mirroring: Tensor
    turning_size: Tensor
    mirroring_size: Tensor

    @classmethod
    def of(cls, jacobian: Tensor) -> "_Stretch":
        xu, xv, yu, yv = jacobian.unbind(1)
        mirrored = xu * yv < xv * yu
        xu, yu = torch.where(mirrored, -xu, xu), torch.where(mirrored, -yu, yu)
        turning, mirroring = torch.stack([xu + yv, yu - xv], 1) / 2, torch.stack([xu - yv, yu + xv], 1) / 2
        square = turning.square().sum(1, keepdim=True)
        other_square = torch.maximum(mirroring.square().sum(1, keepdim=True), 1e-6 * square)
        return cls(turning, mirroring, square.sqrt(), other_square.sqrt())

    @property
    def longest(self) -> Tensor:
        return self.turning_size + self.mirroring_size


class AreaFilter:
    """The filter of each destination pixel, from `N x 4 x pixels` of dx/du, dx/dv, dy/du and dy/dv.

    Attributes:
        share: How much of the pixel comes from the filter; 0 where nothing shrinks. `N x 1 x pixels`.
        reach: No tap farther than this along x or y has weight.
    """

    def __init__(self, jacobian: Tensor, usable: Tensor) -> None:
        longest = _Stretch.of(jacobian.detach()).longest
        shrinks = usable & (longest > _LEAST_SHRINKING) & (longest < _MOST_SHRINKING)
        identity = jacobian.new_tensor([[1], [0], [0], [1]])
        stretch = _Stretch.of(torch.where(shrinks, jacobian, identity))
        self.share = (8 * (stretch.longest - _LEAST_SHRINKING)).clamp(0, 1)

        long, short = _side(stretch.longest), _side(stretch.turning_size - stretch.mirroring_size)
        e, h = (stretch.turning * (long + short) / (2 * stretch.turning_size)).split(1, 1)
        f, g = (stretch.mirroring * (long - short) / (2 * stretch.mirroring_size)).split(1, 1)
        xu, xv, yu, yv = e + f, g - h, g + h, e - f
        area = xu * yv - xv * yu
        self._ramps = [_ramp(yv, -xv, area), _ramp(-yu, xu, area)]

        (ax, ay, a_top), (bx, by, b_top) = self._ramps
        reach = torch.maximum(a_top * by.abs() + b_top * ay.abs(), a_top * bx.abs() + b_top * ax.abs())
        self.reach = (reach / (ax * by - ay * bx)).detach()

    def weights(self, dx: Tensor, dy: Tensor) -> Tensor:
        """Of taps at these offsets from the centre, along a new last dimension. They add up to 1."""
        first, second = (_height(x[..., None] * dx + y[..., None] * dy, top) for x, y, top in self._ramps)
        weights = first * second
        return weights / weights.sum(-1, keepdim=True)


def _side(stretch: Tensor) -> Tensor:
    square = stretch.square()
    return (torch.minimum(square, 2 * (square - 1)).clamp(0, LONGEST_SIDE**2) + 2).sqrt()


def _ramp(normal_x: Tensor, normal_y: Tensor, area: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    length_square = normal_x.square() + normal_y.square()
    width_square = area.square() / length_square
    slope_square = (width_square / 2).clamp(max=2)
    scale = 1 / (slope_square * length_square).sqrt()
    return normal_x * scale, normal_y * scale, ((width_square / slope_square - 1).sqrt() + 1) / 2


def _height(across: Tensor, top: Tensor) -> Tensor:
    ahead = across > 0
    height = top[..., None] - torch.where(ahead, across, -across)
    # Half-open, so that a corner of the trapezoid has the slope of one side, as in bilinear sampling.
    sloping = (ahead & (height >= 0) & (height < 1)) | (~ahead & (height > 0) & (height <= 1))
    return torch.where(sloping, height, height.detach().clamp(0, 1))
