"""The batched projective warp."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from . import twins
from ._autograd import differentiable, final_derivative
from ._checks import PIXELS, check_device, check_images, check_tensor, checked_size, choice, first_false
from ._layout import empty_images, is_channels_last, memory_format
from ._library import has_kernel, operators

_MODES = ("bilinear", "nearest")
_PADDINGS = ("fill", "border", "reflection")


def warp_perspective(
    images: Tensor,
    matrices: Tensor,
    size: Sequence[int] | None = None,
    *,
    mode: str = "bilinear",
    padding: str = "fill",
    fill: float | Sequence[float] | Tensor = 0.0,
    validate: bool = True,
) -> Tensor:
    """Warps each image by its matrix. Gradients reach both.

    Args:
        images: `N x C x H x W`, floating point or uint8. The result has their dtype and memory format.
        matrices: `N x 3 x 3`, or one `3 x 3` for all. They map source `(x, y)` to destination, with pixel
            centres at whole numbers, as in OpenCV and kornia.
        size: `(height, width)` of the result; by default that of the images.
        mode: "bilinear" or "nearest".
        padding: What lies outside the image: "fill", "border" or "reflection" (about the outer pixels).
        fill: One number, or one a channel, on the scale of the pixels.
        validate: Raise `ValueError` for a singular or non-finite matrix, which waits for the device.
            Compiled or captured code passes False; such a matrix then gives an image of `fill`.
    """
    fill, fills = _split_fill(images, fill, validate)
    matrices = _one_matrix_each(images, matrices)
    height, width = images.shape[2:] if size is None else checked_size(size)
    options = choice("mode", mode, _MODES), choice("padding", padding, _PADDINGS)
    channels_last = is_channels_last(images)
    compiled = has_kernel(images)

    if validate:
        index = first_false(_invertible(matrices.detach()) if compiled else twins.invertible(matrices))
        if index is not None:
            fault = "singular" if matrices[index].isfinite().all() else "not finite"
            raise ValueError(f"the matrix at index {index} is {fault}: {matrices[index].tolist()}")
    if compiled:
        return _forward(images, matrices, fills, fill, *options, channels_last, height, width)
    warped = twins.warp_perspective(
        images, matrices, (height, width), mode=mode, padding=padding, fill=fill if fills is None else fills
    )
    return warped.contiguous(memory_format=memory_format(channels_last))


def _one_matrix_each(images: Tensor, matrices: Tensor) -> Tensor:
    check_tensor("matrices", matrices)
    check_device("matrices", matrices, "images", images)
    count = images.shape[0]
    if matrices.shape == (3, 3):
        return matrices.expand(count, 3, 3)
    if matrices.shape != (count, 3, 3):
        raise ValueError(f"expected matrices of shape {count} x 3 x 3 or 3 x 3, got {tuple(matrices.shape)}")
    return matrices


def _split_fill(images: Tensor, fill: Any, validate: bool) -> tuple[float, Tensor | None]:
    """Checks the images with their fill, and gives either one number or a tensor of one a channel."""
    if isinstance(fill, float | int | Real):
        check_images(images, channels_confirmed=False)
        return _fill_number(images, fill), None
    if isinstance(fill, Tensor):
        check_images(images, channels_confirmed=fill.dim() == 1 and fill.shape[0] > 4)
        check_tensor("fill", fill, (*PIXELS, torch.int32, torch.int64))
        check_device("fill", fill, "images", images)
        if fill.requires_grad and torch.is_grad_enabled():
            raise ValueError("no gradient reaches fill: pass fill.detach()")
        if validate and images.dtype == torch.uint8:
            for value in fill.flatten().tolist():
                _fill_number(images, value)
        fills = fill if fill.is_floating_point() else fill.float()
        fills = fills.expand(images.shape[1]) if fill.dim() == 0 else fills
    elif isinstance(fill, str) or not hasattr(fill, "__len__"):
        raise TypeError(f"expected fill to be one number or one a channel, got {fill!r}")
    else:
        check_images(images, channels_confirmed=len(fill) > 4)
        dtype = torch.float64 if images.dtype == torch.float64 else torch.float32
        # Filled in place: a copy from the host would wait for the stream, and cannot be captured.
        fills = images.new_empty(len(fill), dtype=dtype)
        for channel, value in enumerate(fill):
            fills[channel].fill_(_fill_number(images, value))
    if fills.shape != (images.shape[1],):
        raise ValueError(
            f"expected one fill value, or one for each channel of N x C x H x W images of shape "
            f"{tuple(images.shape)}; got shape {tuple(fills.shape)}"
        )
    return 0.0, fills


def _fill_number(images: Tensor, value: Any) -> float:
    if images.dtype == torch.uint8 and not 0 <= value <= 255:
        raise ValueError(f"expected fill between 0 and 255 for uint8 images, got {value}")
    return float(value)


@torch.library.register_fake(operators.invertible.default)
def _(matrices: Tensor) -> Tensor:
    return matrices.new_empty(matrices.shape[0], dtype=torch.bool)


@torch.library.register_fake(operators.warp_perspective.default)
def _(images: Tensor, *arguments: Any) -> Tensor:
    *_, channels_last, height, width = arguments
    return empty_images(images, height, width, images.dtype, channels_last)


@torch.library.register_fake(operators.warp_perspective_backward.default)
def _(grad: Tensor, images: Tensor, matrices: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    *_, channels_last, for_images, for_matrices, _ = arguments
    dtype = torch.promote_types(images.dtype, torch.float32)
    grad_images = None
    if for_images:
        grad_images = empty_images(images, images.shape[2], images.shape[3], dtype, channels_last)
    return grad_images, matrices.new_empty(matrices.shape) if for_matrices else None


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:7]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    for_images, for_matrices = ctx.needs_input_grad[:2]
    deterministic = torch.are_deterministic_algorithms_enabled()
    grads = _backward(grad, *ctx.saved_tensors, *ctx.options, for_images, for_matrices, deterministic)
    return *grads, *[None] * 7


_invertible = operators.invertible.default
_forward = differentiable(operators.warp_perspective.default, _save, _gradients)
_backward = final_derivative(operators.warp_perspective_backward.default)
