"""The Gaussian negative log-likelihood, alone or fused with a reparameterised sample."""

from typing import Any

import torch
from torch import Tensor

from . import twins
from ._autograd import differentiable, final_derivative
from ._checks import choice
from ._elementwise import check_operands, common_dtype, memory_order, noise_or_key, permuted, restored
from ._library import has_kernel, operators

_REDUCTIONS = ("none", "mean", "sum")


def gaussian_nll(mean: Tensor, log_var: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`(log_var + ((target - mean) * exp(-log_var / 2)) ** 2) / 2`, with no constant and no clamp.

    The three tensors have one shape. `reduction` is "mean", "sum" or "none". Under autocast the loss is
    at least float32.
    """
    check_operands(mean, log_var=log_var, target=target)
    code = choice("reduction", reduction, _REDUCTIONS)
    if not has_kernel(mean):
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
    reduction: str = "mean",
) -> Tensor:
    """`gaussian_nll(reparameterize(mean, log_var), target_log_var, target)` in one pass.

    Neither the sample nor its noise is stored. `noise` and `generator` are as in `reparameterize`.
    """
    check_operands(mean, log_var=log_var, target=target, target_log_var=target_log_var)
    code = choice("reduction", reduction, _REDUCTIONS)
    operands = [mean, target_log_var, target, log_var, noise_or_key(mean, noise, generator)]
    order = memory_order(mean)
    if order is not None:
        operands = permuted(order, *operands)
    if has_kernel(mean):
        return restored(order, _forward(*operands, code, _autocast(mean)))
    mean, target_log_var, target, log_var, noise = operands
    sample = twins.reparameterize(mean, log_var, noise)
    return restored(order, twins.gaussian_nll(sample, target_log_var, target, reduction=reduction))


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
    wanted = needed[0] | needed[1] << 1 | needed[2] << 2 | needed[3] << 3 | needed[4] << 4
    return *_backward(grad, *ctx.saved_tensors, ctx.reduction, wanted), None, None


_forward = differentiable(operators.gaussian_nll.default, _save, _gradients)
_backward = final_derivative(operators.gaussian_nll_backward.default)
