"""Twin of the warp."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import in_float64, rounding_error, working_dtype


def invertible(matrices: Tensor) -> Tensor:
    """Whether each determinant is finite and more than the rounding error of its terms."""
    scaled = _normalised(in_float64(matrices.detach()))
    terms = torch.stack(
        [scaled[:, 0, i] * scaled[:, 1, j] * scaled[:, 2, k] for i, j, k in itertools.permutations(range(3))]
    )
    determinant = terms[0] - terms[1] - terms[2] + terms[3] + terms[4] - terms[5]
    return (determinant.abs() > rounding_error(matrices.dtype) * terms.abs().sum(0)).to(matrices.device)


def warp_perspective(
    images: Tensor,
    matrices: Tensor,
    size: Sequence[int] | None = None,
    *,
    mode: str = "bilinear",
    padding: str = "fill",
    fill: float | Sequence[float] | Tensor = 0.0,
) -> Tensor:
    count, channels, height, width = images.shape
    size = size or (height, width)
    dtype = working_dtype(images.dtype)
    pixels = images.to(dtype).flatten(2)
    fills = torch.as_tensor(fill, dtype=dtype, device=images.device).reshape(-1, 1)

    x, y, usable = _source_coordinates(matrices.expand(count, 3, 3), size, dtype)
    x, y = _fold(x, width, padding), _fold(y, height, padding)
    if mode == "nearest":
        x, y = x.round(), y.round()
    usable = usable & (x > -1) & (x < width) & (y > -1) & (y < height)
    x, y = torch.where(usable, x, 0), torch.where(usable, y, 0)
    left, top = x.detach().floor(), y.detach().floor()

    def tap(column: Tensor, row: Tensor) -> Tensor:
        inside = usable & (column >= 0) & (column < width) & (row >= 0) & (row < height)
        index = torch.where(inside, row.long() * width + column.long(), 0)
        return torch.where(inside, pixels.gather(2, index.expand(-1, channels, -1)), fills)

    upper = _blend(tap(left, top), tap(left + 1, top), x - left)
    lower = _blend(tap(left, top + 1), tap(left + 1, top + 1), x - left)
    warped = _blend(upper, lower, y - top).view(count, channels, *size)
    return (warped.round().clamp(0, 255) if images.dtype == torch.uint8 else warped).to(images.dtype)


def _normalised(matrices: Tensor) -> Tensor:
    """Divided by a power of two, which rounds nothing."""
    largest = matrices.detach().abs().amax((1, 2), keepdim=True)
    return matrices / largest.log2().floor().exp2()


def _source_coordinates(
    matrices: Tensor, size: Sequence[int], dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """x, y, and whether they are finite, for each destination pixel; each is `N x 1 x pixels`."""
    device = matrices.device
    usable = invertible(matrices)[:, None, None]
    matrices = torch.where(usable, matrices, torch.eye(3, dtype=matrices.dtype, device=device))
    scaled = _normalised(in_float64(matrices))
    adjugate = torch.linalg.cross(scaled.roll(-1, 1), scaled.roll(-2, 1)).mT
    inverse = (adjugate / adjugate.detach()[:, 2:].abs().amax(2, keepdim=True)).to(dtype).to(device)

    v, u = torch.meshgrid(*(torch.arange(side, dtype=dtype, device=device) for side in size), indexing="ij")
    mapped = inverse[..., :1] * u.flatten() + inverse[..., 1:2] * v.flatten() + inverse[..., 2:]
    usable = usable & (mapped[:, :2] / mapped[:, 2:]).isfinite().all(1, keepdim=True)
    x, y, w = torch.where(usable, mapped, 1).split(1, 1)
    return x / w, y / w, usable


def _fold(coordinate: Tensor, side: int, padding: str) -> Tensor:
    if padding == "fill":
        return coordinate
    last = side - 1
    if padding == "reflection" and last > 0:
        coordinate = last - (coordinate.remainder(2 * last) - last).abs()
    return torch.where((coordinate > 0) & (coordinate < last), coordinate, coordinate.detach().clamp(0, last))


def _blend(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    blended = first + weight * (second - first)
    # A tap with no weight must not bring in its NaN.
    return torch.where((weight == 0) & ~blended.isfinite(), first, blended)
