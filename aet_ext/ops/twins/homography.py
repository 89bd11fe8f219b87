"""Twin of the four-point solver."""

import torch
from torch import Tensor

from .precision import common_dtype, in_float64, rounding_error


def homography_from_points(source: Tensor, destination: Tensor) -> Tensor:
    first, second = in_float64(source), in_float64(destination)
    usable = _spread_out(first, source.dtype) & _spread_out(second, destination.dtype)
    square = first.new_tensor([[0, 0], [1, 0], [1, 1], [0, 1]])
    _, inverse = _basis(torch.where(usable, first, square))
    second, _ = _basis(torch.where(usable, second, square))

    matrices = second @ inverse
    last = matrices[:, 2:, 2:]
    nonzero = last.abs() > 1e-13 * (second.abs() @ inverse.abs())[:, 2:, 2:]
    matrices = matrices / torch.where(nonzero, last, matrices.abs().amax((1, 2), keepdim=True))
    return torch.where(usable, matrices, torch.nan).to(common_dtype(source, destination)).to(source.device)


def _basis(points: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix that takes the three unit vectors, and their sum, to the four points; and its inverse.

    By cross products, since ONNX has no solver. They are of differences, which keeps distant points precise.
    """
    corners, fourth = torch.nn.functional.pad(points, (0, 1), value=1.0).split([3, 1], 1)
    following = corners.roll(-1, 1)
    adjugate = torch.linalg.cross(following, corners.roll(-2, 1) - following)
    areas = (adjugate * (fourth - following)).sum(2, keepdim=True)
    return (corners * areas / areas.sum(1, keepdim=True)).mT, adjugate / areas


def _spread_out(points: Tensor, dtype: torch.dtype) -> Tensor:
    """Whether every triangle has more area than rounding could give to a line; `N x 1 x 1`."""
    u, v = points.roll(1, 1) - points, points.roll(2, 1) - points
    area = (u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]).abs()
    slack = rounding_error(dtype) * points.abs().amax((1, 2))[:, None] * (u.abs() + v.abs()).sum(2)
    return (area > slack).all(1)[:, None, None]
