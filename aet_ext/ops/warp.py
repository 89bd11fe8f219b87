"""The batched projective warp."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from . import twins
from ._autograd import backward_needs_twin, differentiable, final_derivative, twin_gradients
from ._checks import MASKS, checked_size, choice, first_false, one_matrix_each
from ._fill import split_fill
from ._layout import empty_images, is_channels_last
from ._library import has_kernel, operators, runs_kernel
from ._modes import exporting_onnx, only_vmap, readable
from ._out import check_out, writes_in_place

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("fill", "border", "reflection")
# Added to the number of the mode, as csrc/bindings/warp.h expects.
_ANTIALIAS, _INVERSE, _VALIDATE = 4, 8, 16
# With more channels, the kernels go across them, if they lie side by side in the gradient too.
_CHANNEL_GROUP = 4


def warp_perspective(
    images: Tensor,
    matrices: Tensor,
    size: Sequence[int] | None = None,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding: Literal["fill", "border", "reflection"] = "fill",
    fill: float | Sequence[float] | Tensor = 0.0,
    validate: bool = True,
    antialias: bool = False,
    inverse: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Warps each image by its matrix. Gradients reach both.

    Args:
        images: `N x C x H x W`: floating point, uint8, uint16 or int16; or, with "nearest", masks of bool,
            int32 or int64. The result has their dtype and memory format.
        matrices: `N x 3 x 3`, `N x 2 x 3`, or one such matrix for all. They map source `(x, y)` to
            destination, with pixel centres at whole numbers, as in OpenCV and kornia.
        size: `(height, width)` of the result; by default that of the images.
        mode: "bilinear", "nearest", or "bicubic" with OpenCV's and torch's kernel.
        padding: What lies outside the image: "fill", "border" or "reflection" (about the outer pixels).
        fill: One number, or one a channel, on the scale of the pixels.
        validate: Raise `ValueError` for a singular or non-finite matrix, which waits for the device.
            Compiled or captured code passes False; such a matrix then gives an image of `fill`.
        antialias: Where the warp shrinks the image, average over the area that each pixel covers, of up
            to 64 source pixels a side. Where nothing shrinks it changes nothing.
        inverse: The matrices map destination to source, as with OpenCV's `WARP_INVERSE_MAP`.
        out: Receives the result, and is returned. It has the result's shape and dtype, any strides, and no
            memory in common with the inputs. No gradient passes through it.

    Example:
        >>> stripes = torch.tensor([0.0, 1.0]).repeat(1, 1, 2, 8)  # 1 x 1 x 2 x 16
        >>> squeeze = torch.tensor([[0.25, 0, -0.5], [0, 1, 0]])
        >>> warp_perspective(stripes, squeeze, (1, 3))
        tensor([[[[0., 0., 0.]]]])
        >>> warp_perspective(stripes, squeeze, (1, 3), antialias=True)
        tensor([[[[0.5000, 0.5000, 0.5000]]]])
    """
    validate = validate and not exporting_onnx()
    fill, fills = split_fill(images, fill, validate)
    matrices = one_matrix_each(matrices, "images", images)
    height, width = images.shape[2:] if size is None else checked_size(size)
    method = _method(images, mode, antialias, inverse)
    code = choice("padding", padding, _PADDINGS)
    compiled = runs_kernel(images)
    if out is not None:
        check_out(out, (*images.shape[:2], height, width), images=images, matrices=matrices, fill=fills)
        if compiled and writes_in_place():
            return _run(partial(_write, out), validate, images, matrices, fills, fill, method, code)
    options = fill, method, code, is_channels_last(images), height, width
    if compiled:
        warped = _run(_forward, validate, images, matrices, fills, *options)
    else:
        if validate:
            _check_matrices(matrices)
        if only_vmap() and has_kernel(images):
            warped = operators.warp_perspective.default(images, matrices, fills, *options)
        else:
            warped = _twin(options, images, matrices, fills)
    return warped if out is None else out.copy_(warped)


def _run(
    kernel: Callable[..., Tensor],
    validate: bool,
    images: Tensor,
    matrices: Tensor,
    fills: Tensor | None,
    fill: float,
    method: int,
    *layout: Any,
) -> Tensor:
    if validate and images.is_cpu and not torch.compiler.is_compiling():
        # The kernel checks before it writes, which saves a call. Only its refusal needs a second look.
        try:
            return kernel(images, matrices, fills, fill, method + _VALIDATE, *layout)
        except RuntimeError as error:
            if "is not invertible" not in str(error):
                raise
    if validate:
        _check_matrices(matrices)
    return kernel(images, matrices, fills, fill, method, *layout)


def _write(out: Tensor, *arguments: Any) -> Tensor:
    _into(out, *arguments)
    # So that a backward pass that saved the old values notices.
    torch.autograd.graph.increment_version(out)
    return out


def _method(images: Tensor, mode: str, antialias: bool, inverse: bool) -> int:
    method = choice("mode", mode, _MODES)
    if mode != "nearest" and images.dtype in MASKS:
        raise TypeError(
            f"images of {images.dtype} are taken for masks, whose labels cannot be blended: pass "
            f'mode="nearest", not "{mode}", or convert them to floating point'
        )
    if antialias and mode == "nearest":
        raise ValueError(
            'antialias=True blends pixels, so it needs mode="bilinear" or "bicubic", not "nearest"'
        )
    return method + (_ANTIALIAS if antialias else 0) + (_INVERSE if inverse else 0)


def _check_matrices(matrices: Tensor) -> None:
    count = len(matrices)
    with readable(matrices) as values:
        values = values.flatten(0, -3)
        position = first_false(_invertible(values) if has_kernel(values) else twins.invertible(values))
        if position is not None:
            fault = "singular" if values[position].isfinite().all() else "not finite"
            raise ValueError(
                f"the matrix at index {position % count} is {fault}: {values[position].tolist()}"
            )


def _twin(options: tuple[Any, ...], images: Tensor, matrices: Tensor, fills: Tensor | None) -> Tensor:
    """Takes the kernel's arguments."""
    fill, method, padding, channels_last, *size = options
    warped = twins.warp_perspective(
        images,
        matrices,
        size,
        mode=_MODES[method % _ANTIALIAS],
        padding=_PADDINGS[padding],
        fill=fill if fills is None else fills,
        antialias=bool(method & _ANTIALIAS),
        inverse=bool(method & _INVERSE),
    )
    # By permuting, since `vmap` refuses a memory format.
    return (
        warped.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if channels_last else warped.contiguous()
    )


@torch.library.register_vmap(operators.warp_perspective.default)
def _(info: Any, dimensions: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
    """The mapped dimension joins the batch, so that one call of the kernel does it all."""
    images, matrices, fills, *options = arguments

    def in_front(tensor: Tensor, dimension: int | None) -> Tensor:
        return (
            tensor.expand(info.batch_size, *tensor.shape)
            if dimension is None
            else tensor.movedim(dimension, 0)
        )

    warp = operators.warp_perspective.default
    images, matrices = in_front(images, dimensions[0]), in_front(matrices, dimensions[1])
    if dimensions[2] is not None:
        each = zip(images, matrices, in_front(fills, dimensions[2]), strict=True)
        return torch.stack([warp(*tensors, *options) for tensors in each]), 0
    return warp(images.flatten(0, 1), matrices.flatten(0, 1), fills, *options).unflatten(
        0, images.shape[:2]
    ), 0


@torch.library.register_fake(operators.invertible.default)
def _(matrices: Tensor) -> Tensor:
    return matrices.new_empty(matrices.shape[0], dtype=torch.bool)


@torch.library.register_fake(operators.warp_perspective.default)
def _(images: Tensor, *arguments: Any) -> Tensor:
    *_, channels_last, height, width = arguments
    return empty_images(images, height, width, images.dtype, channels_last)


@torch.library.register_fake(operators.warp_perspective_into.default)
def _(out: Tensor, *arguments: Any) -> None:
    return None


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
    ctx.options = inputs[3:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if backward_needs_twin(grad):
        twin = partial(_twin, ctx.options)
        return *twin_gradients(twin, ctx.saved_tensors, ctx.needs_input_grad[:3], grad), *[None] * 6
    for_images, for_matrices = ctx.needs_input_grad[:2]
    channels_last = ctx.options[3]
    if channels_last and grad.shape[1] > _CHANNEL_GROUP:
        grad = grad.contiguous(memory_format=torch.channels_last)
    deterministic = torch.are_deterministic_algorithms_enabled()
    grads = _backward(grad, *ctx.saved_tensors, *ctx.options[:4], for_images, for_matrices, deterministic)
    return *grads, *[None] * 7


_into = operators.warp_perspective_into.default
_invertible = operators.invertible.default
_forward = differentiable(operators.warp_perspective.default, _save, _gradients)
_backward = final_derivative(operators.warp_perspective_backward.default)
