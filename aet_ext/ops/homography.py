"""The homography through four pairs of points."""

from typing import Any

import torch
from torch import Tensor

from . import twins
from ._autograd import backward_needs_twin, differentiable, final_derivative, twin_gradients
from ._checks import check_device, check_tensor, first_false
from ._library import operators, runs_kernel
from ._modes import exporting_onnx, readable
from .twins.precision import common_dtype


def homography_from_points(source: Tensor, destination: Tensor, *, validate: bool = True) -> Tensor:
    """The matrices that take four points of each source to four of its destination. Gradients reach both.

    Args:
        source: `N x 4 x 2` points `(x, y)`.
        destination: Where they go, in the same order.
        validate: Raise `ValueError` for three points in a line, or a point that is not finite, which waits
            for the device. With False such a matrix is all NaN, and passes no gradient.

    Returns:
        `N x 3 x 3`, solved in float64 and returned in the dtype of the points. The last entry is 1 or,
        where that entry is 0, the largest is 1 in magnitude.

    Example:
        >>> square = torch.tensor([[[0.0, 0], [1, 0], [1, 1], [0, 1]]])
        >>> homography_from_points(square, 2 * square + 5)[0, 0].tolist()
        [2.0, 0.0, 5.0]
    """
    for name, points in (("source", source), ("destination", destination)):
        check_tensor(name, points)
        if points.dim() != 3 or points.shape[1:] != (4, 2):
            raise ValueError(f"expected {name} of shape N x 4 x 2, got {tuple(points.shape)}")
    if source.shape != destination.shape:
        raise ValueError(
            f"expected destination to have the shape of source, {tuple(source.shape)}; "
            f"got {tuple(destination.shape)}"
        )
    check_device("destination", destination, "source", source)

    matrices = (_forward if runs_kernel(source) else twins.homography_from_points)(source, destination)
    if validate and not exporting_onnx():
        _check_solved(matrices, source, destination)
    return matrices


def _check_solved(matrices: Tensor, source: Tensor, destination: Tensor) -> None:
    with readable(matrices) as values:
        position = first_false(values.isfinite().flatten(-2).all(-1).flatten())
    if position is None:
        return
    # Joined, so that `vmap` hides the same dimensions of both.
    with readable(torch.stack([source, destination], 1)) as pairs:
        first, second = pairs.flatten(0, -4)[position].tolist()
    raise ValueError(
        f"the points at index {position % len(source)} have no homography in {matrices.dtype}: three lie in "
        f"a line, or one is not finite. Source {first}, destination {second}"
    )


@torch.library.register_fake(operators.homography_from_points.default)
def _(source: Tensor, destination: Tensor) -> Tensor:
    return source.new_empty((source.shape[0], 3, 3), dtype=common_dtype(source, destination))


@torch.library.register_fake(operators.homography_from_points_backward.default)
def _(grad: Tensor, source: Tensor, destination: Tensor) -> tuple[Tensor, Tensor]:
    return source.new_empty(source.shape), destination.new_empty(destination.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if backward_needs_twin(grad):
        return twin_gradients(twins.homography_from_points, ctx.saved_tensors, ctx.needs_input_grad, grad)
    return _backward(grad, *ctx.saved_tensors)


_forward = differentiable(operators.homography_from_points.default, _save, _gradients)
_backward = final_derivative(operators.homography_from_points_backward.default)
