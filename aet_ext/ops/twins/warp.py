"""Twin of the warp."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._checks import MASKS
from .._modes import needs_plain_torch, readable
from . import shortcut
from .area_filter import LONGEST_SIDE, AreaFilter
from .precision import in_float64, rounding_error, working_dtype

_CUBIC_SHARPNESS = -0.75


def invertible(matrices: Tensor) -> Tensor:
    """Whether each determinant is finite and more than the rounding error of its terms."""
    first, second, third = _normalised(in_float64(matrices.detach())).unbind(1)
    added, subtracted = (first * second.roll(step, 1) * third.roll(-step, 1) for step in (-1, 1))
    determinant, terms = (added - subtracted).sum(1), (added.abs() + subtracted.abs()).sum(1)
    return (determinant.abs() > rounding_error(matrices.dtype) * terms).to(matrices.device)


def warp_perspective(
    images: Tensor,
    matrices: Tensor,
    size: Sequence[int] | None = None,
    *,
    mode: str = "bilinear",
    padding: str = "fill",
    fill: float | Sequence[float] | Tensor = 0.0,
    antialias: bool = False,
    inverse: bool = False,
) -> Tensor:
    height, width = size or images.shape[2:]
    size, dtype = (height, width), working_dtype(images.dtype)
    if not torch.compiler.is_compiling() and max(*size, *images.shape[2:]) > 2**24:
        dtype = torch.float64  # float32 cannot count so far.
    matrices = matrices.expand(images.shape[0], 3, 3)
    pixels = images if images.dtype in MASKS else images.to(dtype)
    source = _Source(pixels, padding, fill)
    if shortcut.may_serve(pixels, matrices, mode, padding):
        warped, is_right = shortcut.sample(pixels, matrices, size, mode, padding, source.fills, inverse)
        if left := (~is_right).nonzero()[0].tolist():
            others = _Source(pixels[left], padding, fill)
            warped[left] = _warp(others, *_maps(matrices[left], inverse, dtype), size, mode)
    else:
        warped = _warp(source, *_maps(matrices, inverse, dtype), size, mode)
    if antialias and not images.is_meta:
        maps, usable = _maps(matrices, inverse, dtype)
        x, y, divisor, usable = _project(maps, usable, size)
        slopes = maps[:, :2, :2, None] - torch.cat([x, y], 1)[:, :, None] * maps[:, 2:, :2, None]
        area = AreaFilter(slopes.flatten(1, 2) / divisor, usable)
        warped = _antialiased(source, x, y, area, warped.flatten(2)).unflatten(2, size)
    if not (images.is_floating_point() or images.dtype in MASKS):
        limits = torch.iinfo(images.dtype)
        warped = warped.round().clamp(limits.min, limits.max)
    return warped.to(images.dtype)


def _warp(source: "_Source", maps: Tensor, usable: Tensor, size: tuple[int, int], mode: str) -> Tensor:
    x, y, _, usable = _project(maps, usable, size)
    place = source.locate(x, y, usable, mode)
    # Blending gives the matrices their gradient, which for the nearest pixel is zero.
    if mode == "nearest" and not (maps.requires_grad and source.pixels.is_floating_point()):
        return source.read(*place).unflatten(2, size)
    return (_bicubic if mode == "bicubic" else _bilinear)(source, *place).unflatten(2, size)


class _Source:
    """The images with their padding. Coordinates are `N x 1 x ...`, and values `N x C x ...`."""

    def __init__(self, images: Tensor, padding: str, fill: float | Sequence[float] | Tensor) -> None:
        self.pixels, self.padding = images.flatten(2), padding
        self.height, self.width = images.shape[2:]
        self.fills = torch.as_tensor(fill, dtype=images.dtype, device=images.device).reshape(-1, 1)

    def locate(self, x: Tensor, y: Tensor, usable: Tensor, mode: str) -> tuple[Tensor, Tensor, Tensor]:
        """The coordinates after padding, and whether any tap about them lies in the image."""
        extra = int(mode == "bicubic")
        x, y = self._fold(x, self.width, extra), self._fold(y, self.height, extra)
        if mode == "nearest":
            x, y = x.round(), y.round()
        inside = usable & (x > -1 - extra) & (x < self.width + extra)
        inside = inside & (y > -1 - extra) & (y < self.height + extra)
        return torch.where(inside, x, 0), torch.where(inside, y, 0), inside

    def read(self, column: Tensor, row: Tensor, usable: Tensor) -> Tensor:
        """At whole coordinates, where what lies outside the image is the fill."""
        inside = usable & (column >= 0) & (column < self.width) & (row >= 0) & (row < self.height)
        index = torch.where(inside, row.long() * self.width + column.long(), 0).flatten(2)
        values = self.pixels.gather(2, index.expand(-1, self.pixels.shape[1], -1))
        return torch.where(inside.flatten(2), values, self.fills).unflatten(2, inside.shape[2:])

    def read_padded(self, column: Tensor, row: Tensor, usable: Tensor) -> Tensor:
        return self.read(self._fold(column, self.width), self._fold(row, self.height), usable)

    def nearby(self, whole: Tensor, side: int) -> Tensor:
        """A coordinate small enough to count from, about which the padded image looks the same."""
        if self.padding == "reflection" and side > 1:
            return whole.remainder(2 * (side - 1))
        return whole.clamp(-2 * LONGEST_SIDE, side + 2 * LONGEST_SIDE)

    def _fold(self, coordinate: Tensor, side: int, extra: int = 0) -> Tensor:
        if self.padding == "fill":
            return coordinate
        first, last = -extra, side - 1 + extra
        if self.padding == "reflection":
            first, last = 0, side - 1
            if last > 0:
                coordinate = last - (coordinate.remainder(2 * last) - last).abs()
        within = (coordinate > first) & (coordinate < last)
        return torch.where(within, coordinate, coordinate.detach().clamp(first, last))


def _normalised(matrices: Tensor) -> Tensor:
    """Divided by a power of two, which rounds nothing."""
    largest = matrices.detach().abs().amax((1, 2), keepdim=True)
    return matrices / largest.log2().floor().exp2()


def _maps(matrices: Tensor, inverse: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """From destination to source, and which matrices are good."""
    device = matrices.device
    usable = invertible(matrices)[:, None, None]
    matrices = torch.where(usable, matrices, torch.eye(3, dtype=matrices.dtype, device=device))
    maps = _normalised(in_float64(matrices))
    if not inverse:
        maps = torch.linalg.cross(maps.roll(-1, 1), maps.roll(-2, 1)).mT
    return (maps / maps.detach()[:, 2:].abs().amax(2, keepdim=True)).to(dtype).to(device), usable


def _project(maps: Tensor, usable: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """x, y, the divisor, and whether they are finite, for each destination pixel: `N x 1 x pixels` each."""
    sides = (torch.arange(side, dtype=maps.dtype, device=maps.device) for side in size)
    v, u = torch.meshgrid(*sides, indexing="ij")
    mapped = maps[..., :1] * u.flatten() + maps[..., 1:2] * v.flatten() + maps[..., 2:]
    usable = usable & (mapped[:, :2] / mapped[:, 2:]).isfinite().all(1, keepdim=True)
    x, y, divisor = torch.where(usable, mapped, 1).split(1, 1)
    return x / divisor, y / divisor, divisor, usable


def _bilinear(source: _Source, x: Tensor, y: Tensor, inside: Tensor) -> Tensor:
    left, top = x.detach().floor(), y.detach().floor()
    upper, lower = (
        _blend(source.read(left, row, inside), source.read(left + 1, row, inside), x - left)
        for row in (top, top + 1)
    )
    return _blend(upper, lower, y - top)


def _blend(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    return _unless_spoilt(first + weight * (second - first), weight == 0, first)


def _unless_spoilt(blended: Tensor, alone: Tensor, value: Tensor) -> Tensor:
    """A tap with no weight must not bring in its NaN."""
    if blended.requires_grad or needs_plain_torch():  # The slope is then needed at whole pixels too.
        alone = alone & ~blended.isfinite()
    return torch.where(alone, value, blended)


def _bicubic(source: _Source, x: Tensor, y: Tensor, inside: Tensor) -> Tensor:
    left, top = x.detach().floor(), y.detach().floor()
    steps = torch.arange(-1, 3, dtype=x.dtype, device=x.device)
    columns, rows = left[..., None, None] + steps, top[..., None, None] + steps[:, None]
    taps = source.read_padded(columns, rows, inside[..., None, None])
    return _blend_four(_blend_four(taps, (x - left)[..., None]), y - top)


def _blend_four(taps: Tensor, t: Tensor) -> Tensor:
    """Along the last dimension."""
    a, d = _CUBIC_SHARPNESS, torch.stack([1 + t, t, 1 - t, 2 - t], -1)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    weights = torch.cat([far[..., :1], near[..., 1:3], far[..., 3:]], -1)
    return _unless_spoilt((weights * taps).sum(-1), t == 0, taps[..., 1])


def _antialiased(source: _Source, x: Tensor, y: Tensor, area: AreaFilter, plain: Tensor) -> Tensor:
    """Every pixel takes as many taps as the widest one needs."""
    shrinks = area.share > 0
    x, y = torch.where(shrinks, x, 0), torch.where(shrinks, y, 0)
    with readable(area.reach) as reaches:
        reach = torch.nn.functional.pad(reaches.flatten(), (0, 1)).max().ceil().long().item()
    torch._check(reach >= 0)
    steps = torch.arange(2 * reach + 2, dtype=x.dtype, device=x.device) - reach
    down, across = (grid.flatten() for grid in torch.meshgrid(steps, steps, indexing="ij"))

    left, top = x.detach().floor(), y.detach().floor()
    weights = area.weights(across - (x - left)[..., None], down - (y - top)[..., None])
    columns = source.nearby(left, source.width)[..., None] + across
    rows = source.nearby(top, source.height)[..., None] + down
    taps = source.read_padded(columns, rows, shrinks[..., None])
    filtered = (weights * torch.where((weights == 0) & ~taps.isfinite(), 0, taps)).sum(-1)
    blended = torch.where(area.share < 1, plain + area.share * (filtered - plain), filtered)
    return torch.where(shrinks, blended, plain)
