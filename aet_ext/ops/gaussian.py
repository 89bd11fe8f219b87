"""Reparameterised Gaussian sampling, the Gaussian negative log-likelihood, and the two fused."""

from functools import partial
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor

from . import twins
from ._autograd import backward_needs_twin, differentiable, final_derivative, twin_gradients
from ._checks import FLOATS, check_device, check_tensor, choice
from ._library import operators, runs_kernel
from ._modes import exporting_onnx
from .twins.precision import common_dtype

Reduction = Literal["none", "mean", "sum"]

_REDUCTIONS = ("none", "mean", "sum")


def reparameterize(
    mean: Tensor,
    log_var: Tensor,
    *,
    samples: int = 1,
    noise: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draws `mean + exp(log_var / 2) * eps`, with `eps` standard normal.

    Args:
        mean: Any shape. The result has its memory layout.
        log_var: The same shape.
        samples: Gives the average of this many draws, by scaling `eps` by `1 / sqrt(samples)`.
        noise: `eps` itself. By default the kernel makes it, and makes it again in the backward pass.
        generator: Draws the key of that noise, on the device of `mean`.

    Example:
        >>> reparameterize(torch.ones(2), torch.zeros(2), samples=4, noise=torch.tensor([1.0, -3.0]))
        tensor([ 1.5000, -0.5000])
    """
    _check_operands(mean, log_var=log_var)
    if not isinstance(samples, int | Integral) or samples < 1:
        raise ValueError(f"expected samples to be a whole number of at least 1, got {samples!r}")
    noise = noise_or_key(mean, noise, generator)
    order = _memory_order(mean)
    if order is not None:
        mean, log_var, noise = _permuted(order, mean, log_var, noise)
    if not runs_kernel(mean):
        return _restored(order, twins.reparameterize(mean, log_var, noise, samples=samples))
    return _restored(order, _sample(mean, log_var, noise, float(samples) ** -0.5))


def gaussian_nll(mean: Tensor, log_var: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """`(log_var + ((target - mean) * exp(-log_var / 2)) ** 2) / 2`, with no constant and no clamp.

    Args:
        mean: Any shape.
        log_var: The same shape, as nothing is broadcast.
        target: Likewise. It gets a gradient too.
        reduction: Over all elements: "mean", "sum" or "none". Under autocast the loss is at least float32.

    Example:
        >>> gaussian_nll(torch.zeros(4), torch.zeros(4), torch.full((4,), 3.0))
        tensor(4.5000)
    """
    _check_operands(mean, log_var=log_var, target=target)
    code = choice("reduction", reduction, _REDUCTIONS)
    if not runs_kernel(mean):
        return twins.gaussian_nll(mean, log_var, target, reduction=reduction)
    order = _memory_order(mean)
    if order is not None:
        mean, log_var, target = _permuted(order, mean, log_var, target)
    return _restored(order, _nll(mean, log_var, target, None, None, code, _autocast(mean)))


def reparameterized_gaussian_nll(
    mean: Tensor,
    log_var: Tensor,
    target: Tensor,
    target_log_var: Tensor,
    *,
    noise: Tensor | None = None,
    generator: torch.Generator | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`gaussian_nll(reparameterize(mean, log_var), target_log_var, target)` in one pass.

    Neither the sample nor its noise is stored.

    Args:
        mean: Of the sample. All the tensors have its shape.
        log_var: Of the sample.
        target: What the sample is scored against.
        target_log_var: Of the Gaussian about the sample that scores the target.
        noise: The sample's standard normal noise. By default the kernel makes it.
        generator: Draws the key of that noise, on the device of `mean`.
        reduction: Over all elements: "mean", "sum" or "none".

    Example:
        >>> zeros = torch.zeros(4)
        >>> reparameterized_gaussian_nll(zeros, zeros, zeros + 3, zeros, noise=zeros + 1)
        tensor(2.)
    """
    _check_operands(mean, log_var=log_var, target=target, target_log_var=target_log_var)
    code = choice("reduction", reduction, _REDUCTIONS)
    operands = [mean, target_log_var, target, log_var, noise_or_key(mean, noise, generator)]
    order = _memory_order(mean)
    if order is not None:
        operands = _permuted(order, *operands)
    if runs_kernel(mean):
        return _restored(order, _nll(*operands, code, _autocast(mean)))
    return _restored(order, _nll_twin(reduction, *operands))


def _check_operands(mean: Tensor, **others: Tensor) -> None:
    check_tensor("mean", mean)
    shape, device = mean.shape, mean.device
    for name, value in others.items():
        if not isinstance(value, Tensor) or value.dtype not in FLOATS or value.device != device:
            check_tensor(name, value)
            check_device(name, value, "mean", mean)
        if value.shape != shape:
            raise ValueError(
                f"expected {name} to have the shape of mean, {tuple(shape)}; got {tuple(value.shape)}. "
                "Nothing is broadcast: reshape or expand it"
            )


def noise_or_key(mean: Tensor, noise: Tensor | None, generator: torch.Generator | None) -> Tensor:
    """The caller's noise, or a fresh int64 key from which a kernel makes its own."""
    if noise is not None:
        if generator is not None:
            raise ValueError("expected either noise or a generator to draw it, got both")
        _check_operands(mean, noise=noise)
        return noise
    if exporting_onnx():
        if generator is not None:
            raise ValueError("an ONNX model cannot hold a generator: pass noise, or let its runtime draw it")
        return torch.randn_like(mean)
    if generator is None:
        return torch.randint(2**63 - 1, (), device=mean.device)
    if generator.device.type != mean.device.type:
        raise ValueError(f"expected a generator on the device of mean, {mean.device}; got {generator.device}")
    return torch.randint(2**63 - 1, (), device=mean.device, generator=generator)


def _memory_order(tensor: Tensor) -> list[int] | None:
    """Dimensions from outermost to innermost, or None for the usual order.

    The kernels walk contiguous arrays. Permuting first lets them take any dense layout without a copy.
    """
    if tensor.is_contiguous():
        return None
    strides = tensor.stride()
    order: list[int] = []
    for dimension, stride in enumerate(strides):
        if stride == 0:
            return None
        # An insertion sort, since torch.compile cannot trace `sorted` on symbolic strides.
        order.insert(len([other for other in order if strides[other] >= stride]), dimension)
    return order


def _permuted(order: list[int], *tensors: Tensor) -> list[Tensor]:
    """A key has no dimensions, and stays as it is."""
    return [tensor.permute(order) if tensor.dim() else tensor for tensor in tensors]


def _restored(order: list[int] | None, tensor: Tensor) -> Tensor:
    if order is None or tensor.dim() == 0:
        return tensor
    return tensor.permute([order.index(dimension) for dimension in range(len(order))])


@torch.library.register_fake(operators.reparameterize.default)
def _(mean: Tensor, log_var: Tensor, noise: Tensor, scale: float) -> Tensor:
    return mean.new_empty(mean.shape, dtype=common_dtype(mean, log_var, noise))


@torch.library.register_fake(operators.reparameterize_backward.default)
def _(
    grad: Tensor, log_var: Tensor, noise: Tensor, scale: float, for_noise: bool
) -> tuple[Tensor | None, ...]:
    return log_var.new_empty(log_var.shape), noise.new_empty(noise.shape) if for_noise else None


def _save_sample(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, log_var, noise, ctx.scale = inputs
    ctx.save_for_backward(log_var, noise)


def _sample_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    _, for_log_var, for_noise, _ = ctx.needs_input_grad
    if not (for_log_var or for_noise):
        return grad, None, None, None
    if backward_needs_twin(grad):
        twin = partial(
            twins.reparameterize,
            torch.zeros(grad.shape, dtype=grad.dtype, device=grad.device),
            samples=ctx.scale**-2,
        )
        return grad, *twin_gradients(twin, ctx.saved_tensors, (for_log_var, for_noise), grad), None
    return grad, *_sample_backward(grad, *ctx.saved_tensors, ctx.scale, for_noise), None


def _nll_twin(reduction: str, *operands: Any) -> Tensor:
    """Takes the operands in the kernel's order."""
    mean, log_var, target, mean_log_var, noise = operands
    if noise is not None:
        mean = twins.reparameterize(mean, mean_log_var, noise)
    return twins.gaussian_nll(mean, log_var, target, reduction=reduction)


def _autocast(tensor: Tensor) -> bool:
    return torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")


@torch.library.register_fake(operators.gaussian_nll.default)
def _(mean: Tensor, *arguments: Any) -> Tensor:
    *others, reduction, at_least_float32 = arguments
    dtype = common_dtype(mean, *others)
    if at_least_float32:
        dtype = torch.promote_types(dtype, torch.float32)
    return mean.new_empty(mean.shape if _REDUCTIONS[reduction] == "none" else (), dtype=dtype)


@torch.library.register_fake(operators.gaussian_nll_backward.default)
def _(grad: Tensor, *arguments: Any) -> tuple[Tensor | None, ...]:
    *operands, _, wanted = arguments
    return tuple(
        operand.new_empty(operand.shape) if wanted >> position & 1 else None
        for position, operand in enumerate(operands)
    )


def _save_nll(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.reduction = inputs[5]


def _nll_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad
    if backward_needs_twin(grad):
        twin = partial(_nll_twin, _REDUCTIONS[ctx.reduction])
        return *twin_gradients(twin, ctx.saved_tensors, needed[:5], grad), None, None
    wanted = needed[0] | needed[1] << 1 | needed[2] << 2 | needed[3] << 3 | needed[4] << 4
    return *_nll_backward(grad, *ctx.saved_tensors, ctx.reduction, wanted), None, None


_sample = differentiable(operators.reparameterize.default, _save_sample, _sample_gradients)
_sample_backward = final_derivative(operators.reparameterize_backward.default)
_nll = differentiable(operators.gaussian_nll.default, _save_nll, _nll_gradients)
_nll_backward = final_derivative(operators.gaussian_nll_backward.default)
