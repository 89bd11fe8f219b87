"""The Gaussian negative log-likelihood, alone or fused with a reparameterised sample."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from . import twins
from ._autograd import backward_needs_twin, differentiable, final_derivative, twin_gradients
from ._checks import choice
from ._elementwise import check_operands, common_dtype, memory_order, noise_or_key, permuted, restored
from ._library import operators, runs_kernel

Reduction = Literal["none", "mean", "sum"]

_REDUCTIONS = ("none", "mean", "sum")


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
    check_operands(mean, log_var=log_var, target=target)
    code = choice("reduction", reduction, _REDUCTIONS)
    if not runs_kernel(mean):
        return twins.gaussian_nll(mean, log_var, target, reduction=reduction)
    order = memory_order(mean)
    if order is not None:
        mean, log_var, target = permuted(order, mean, log_var, target)
    return restored(order, _forward(mean, log_var, target, None, None, code, _autocast(mean)))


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
    check_operands(mean, log_var=log_var, target=target, target_log_var=target_log_var)
    code = choice("reduction", reduction, _REDUCTIONS)
    operands = [mean, target_log_var, target, log_var, noise_or_key(mean, noise, generator)]
    order = memory_order(mean)
    if order is not None:
        operands = permuted(order, *operands)
    if runs_kernel(mean):
        return restored(order, _forward(*operands, code, _autocast(mean)))
    return restored(order, _twin(reduction, *operands))


def _twin(reduction: str, *operands: Any) -> Tensor:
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


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.reduction = inputs[5]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needed = ctx.needs_input_grad
    if backward_needs_twin(grad):
        twin = partial(_twin, _REDUCTIONS[ctx.reduction])
        return *twin_gradients(twin, ctx.saved_tensors, needed[:5], grad), None, None
    wanted = needed[0] | needed[1] << 1 | needed[2] << 2 | needed[3] << 3 | needed[4] << 4
    return *_backward(grad, *ctx.saved_tensors, ctx.reduction, wanted), None, None


_forward = differentiable(operators.gaussian_nll.default, _save, _gradients)
_backward = final_derivative(operators.gaussian_nll_backward.default)
