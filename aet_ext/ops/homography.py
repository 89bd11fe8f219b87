"""The homography through four pairs of points."""

from typing import Any

import torch
from torch import Tensor

from . import twins
from ._autograd import differentiable, final_derivative
from ._checks import check_device, check_tensor, first_false
from ._elementwise import common_dtype
from ._library import has_kernel, operators


def homography_from_points(source: Tensor, destination: Tensor, *, validate: bool = True) -> Tensor:
    """The `N x 3 x 3` matrices that take `N x 4 x 2` points `(x, y)` in `source` to those in `destination`.

    They are solved in float64 and returned in the dtype of the points, scaled so that the last entry is 1
    or, where that entry is 0, so that the largest is 1 in magnitude.

    Three points in a line, or a point that is not finite, raise `ValueError`. That check waits for the
    device; with `validate=False` such a matrix is all NaN and passes no gradient.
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

    matrices = (_forward if has_kernel(source) else twins.homography_from_points)(source, destination)
    if validate and (index := first_false(matrices.isfinite().flatten(1).all(1))) is not None:
        raise ValueError(
            f"the points at index {index} have no homography in {matrices.dtype}: three lie in a line, or "
            f"one is not finite. Source {source[index].tolist()}, destination {destination[index].tolist()}"
        )
    return matrices


@torch.library.register_fake(operators.homography_from_points.default)
def _(source: Tensor, destination: Tensor) -> Tensor:
    return source.new_empty((source.shape[0], 3, 3), dtype=common_dtype(source, destination))


@torch.library.register_fake(operators.homography_from_points_backward.default)
def _(grad: Tensor, source: Tensor, destination: Tensor) -> tuple[Tensor, Tensor]:
    return source.new_empty(source.shape), destination.new_empty(destination.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(grad, *ctx.saved_tensors)


_forward = differentiable(operators.homography_from_points.default, _save, _gradients)
_backward = final_derivative(operators.homography_from_points_backward.default)
