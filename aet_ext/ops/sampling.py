"""Reparameterised Gaussian sampling."""

from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from . import twins
from ._autograd import backward_needs_twin, differentiable, final_derivative, twin_gradients
from ._elementwise import check_operands, common_dtype, memory_order, noise_or_key, permuted, restored
from ._library import operators, runs_kernel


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
    check_operands(mean, log_var=log_var)
    if not isinstance(samples, int | Integral) or samples < 1:
        raise ValueError(f"expected samples to be a whole number of at least 1, got {samples!r}")
    noise = noise_or_key(mean, noise, generator)
    order = memory_order(mean)
    if order is not None:
        mean, log_var, noise = permuted(order, mean, log_var, noise)
    if not runs_kernel(mean):
        return restored(order, twins.reparameterize(mean, log_var, noise, samples=samples))
    return restored(order, _forward(mean, log_var, noise, float(samples) ** -0.5))


@torch.library.register_fake(operators.reparameterize.default)
def _(mean: Tensor, log_var: Tensor, noise: Tensor, scale: float) -> Tensor:
    return mean.new_empty(mean.shape, dtype=common_dtype(mean, log_var, noise))


@torch.library.register_fake(operators.reparameterize_backward.default)
def _(
    grad: Tensor, log_var: Tensor, noise: Tensor, scale: float, for_noise: bool
) -> tuple[Tensor | None, ...]:
    return log_var.new_empty(log_var.shape), noise.new_empty(noise.shape) if for_noise else None


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, log_var, noise, ctx.scale = inputs
    ctx.save_for_backward(log_var, noise)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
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
    return grad, *_backward(grad, *ctx.saved_tensors, ctx.scale, for_noise), None


_forward = differentiable(operators.reparameterize.default, _save, _gradients)
_backward = final_derivative(operators.reparameterize_backward.default)
