"""Twin of the four-point solver."""

import torch
from torch import Tensor

from .._elementwise import common_dtype
from .precision import in_float64, rounding_error


def homography_from_points(source: Tensor, destination: Tensor) -> Tensor:
    first, second = in_float64(source), in_float64(destination)
    usable = _spread_out(first, source.dtype) & _spread_out(second, destination.dtype)
    square = first.new_tensor([[0, 0], [1, 0], [1, 1], [0, 1]])
    first, second = (_from_basis(torch.where(usable, points, square)) for points in (first, second))

    inverse = torch.linalg.inv(first)
    matrices = second @ inverse
    last = matrices[:, 2:, 2:]
    nonzero = last.abs() > 1e-13 * (second.abs() @ inverse.abs())[:, 2:, 2:]
    matrices = matrices / torch.where(nonzero, last, matrices.abs().amax((1, 2), keepdim=True))
    return torch.where(usable, matrices, torch.nan).to(common_dtype(source, destination)).to(source.device)


def _from_basis(points: Tensor) -> Tensor:
    """The matrix that takes the three unit vectors, and their sum, to the four points."""
    columns = torch.nn.functional.pad(points, (0, 1), value=1.0).mT
    return columns[:, :, :3] * torch.linalg.solve(columns[:, :, :3], columns[:, :, 3:]).mT


def _spread_out(points: Tensor, dtype: torch.dtype) -> Tensor:
    """Whether every triangle has more area than rounding could give to a line; `N x 1 x 1`."""
    u, v = points.roll(1, 1) - points, points.roll(2, 1) - points
    area = (u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]).abs()
    slack = rounding_error(dtype) * points.abs().amax((1, 2))[:, None] * (u.abs() + v.abs()).sum(2)
    return (area > slack).all(1)[:, None, None]
