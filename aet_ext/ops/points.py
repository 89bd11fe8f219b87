"""Points and boxes, moved by the matrices that move images. A kernel would not pay for so few numbers."""

import torch
from torch import Tensor

from ._checks import FLOATS, check_tensor, one_matrix_each

_COORDINATES = (*FLOATS, torch.int16, torch.int32, torch.int64)


def warp_points(points: Tensor, matrices: Tensor) -> Tensor:
    """Where `warp_perspective` takes each point of each image. Gradients reach both arguments.

    Args:
        points: `N x K x 2`, as `(x, y)` with pixel centres at whole numbers.
        matrices: From source to destination: `N x 3 x 3`, `N x 2 x 3`, or one such matrix for all.

    Returns:
        `N x K x 2`, in the dtype of floating-point points and otherwise in float32 at least. A point on
        the horizon is not finite.

    Example:
        >>> double_and_shift = torch.tensor([[2.0, 0, 10], [0, 2, 0]])
        >>> warp_points(torch.tensor([[[3.0, 4.0]]]), double_and_shift)
        tensor([[[16.,  8.]]])
    """
    matrices = _checked(matrices, "points", points, 2)
    moved, _ = _project(points, matrices)
    return moved.to(points.dtype) if points.is_floating_point() else moved


def warp_boxes(boxes: Tensor, matrices: Tensor) -> Tensor:
    """The upright box around the four warped corners of each box. Gradients reach both arguments.

    Args:
        boxes: `N x K x 4`, as `(x0, y0, x1, y1)` with pixel centres at whole numbers.
        matrices: From source to destination: `N x 3 x 3`, `N x 2 x 3`, or one such matrix for all.

    Returns:
        `N x K x 4`, with the dtype that `warp_points` gives. Nothing is cut to the picture. A box that the
        horizon crosses has no bounds, and comes back as `(-inf, -inf, inf, inf)`.

    Example:
        >>> quarter_turn = torch.tensor([[0.0, -1, 9], [1, 0, 0]])
        >>> warp_boxes(torch.tensor([[[1.0, 2, 3, 7]]]), quarter_turn)
        tensor([[[2., 1., 7., 3.]]])
    """
    matrices = _checked(matrices, "boxes", boxes, 4)
    x0, y0, x1, y1 = boxes.unbind(2)
    corners = torch.stack([x0, y0, x1, y0, x1, y1, x0, y1], 2).unflatten(2, (4, 2))
    moved, divisors = _project(corners, matrices[:, None])
    unbounded = (divisors.amin(2) <= 0) & (divisors.amax(2) >= 0)
    low, high = (
        moved.amin(2).masked_fill(unbounded, -torch.inf),
        moved.amax(2).masked_fill(unbounded, torch.inf),
    )
    around = torch.cat([low, high], 2)
    return around.to(boxes.dtype) if boxes.is_floating_point() else around


def _checked(matrices: Tensor, name: str, values: Tensor, columns: int) -> Tensor:
    check_tensor(name, values, _COORDINATES)
    if values.dim() != 3 or values.shape[2] != columns:
        raise ValueError(f"expected {name} of shape N x K x {columns}, got {tuple(values.shape)}")
    return one_matrix_each(matrices, name, values)


def _project(points: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The moved points and their divisors. It avoids `matmul`, which autocast and TF32 would round."""
    dtype = torch.promote_types(torch.promote_types(points.dtype, matrices.dtype), torch.float32)
    x, y = points.to(dtype).split(1, -1)
    by_x, by_y, constant = matrices.to(dtype).unsqueeze(-3).unbind(-1)
    moved, divisors = (by_x * x + by_y * y + constant).split([2, 1], -1)
    return moved / divisors, divisors
