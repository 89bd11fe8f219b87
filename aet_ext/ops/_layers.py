"""Max pooling, and batch norm with ReLU, for eager calls on a CPU. Torch's own layers are their twins."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._autograd import backward_needs_twin, twin_gradients
from ._library import operators
from ._modes import needs_plain_torch


def kernels_take(features: Any) -> bool:
    """Whatever traces a network must find torch's own layers in it, and so must a tensor's subclass."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing() or needs_plain_torch())
        and type(features) is Tensor
        and features.is_cpu
        and features.dtype in (torch.float32, torch.bfloat16)
        and features.ndim == 4
        and features.numel() > 0
        and features.is_contiguous(memory_format=torch.channels_last)
    )


def max_pool(features: Tensor) -> Tensor:
    """As `F.max_pool2d(features, 2, ceil_mode=True)`."""
    return _MaxPool.apply(features)


def batch_norm_relu(
    features: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result by the batch's own statistics; then those, the variance without Bessel's correction."""
    mean, variance = operators.channel_moments(features.detach())
    return _NormRelu.apply(features, weight, bias, mean, variance, epsilon), mean, variance


def fixed_norm_relu(
    features: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> Tensor:
    """The result by the given statistics. Call it only with gradients off."""
    return operators.norm_relu(features, mean, variance, weight, bias, epsilon)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        pooled, winners = operators.max_pool(features)
        ctx.save_for_backward(features, winners)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor | None:
        features, winners = ctx.saved_tensors
        if backward_needs_twin(grad):
            return twin_gradients(lambda x: F.max_pool2d(x, 2, ceil_mode=True), [features], [True], grad)[0]
        return operators.max_pool_backward(_channels_last(grad), winners, *features.shape[2:])


class _NormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        epsilon: float,
    ) -> Tensor:
        ctx.save_for_backward(features, weight, bias, mean, variance)
        ctx.epsilon = epsilon
        return operators.norm_relu(features, mean, variance, weight, bias, epsilon)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, bias, mean, variance = ctx.saved_tensors

        def twin(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return F.batch_norm(features, None, None, weight, bias, training=True, eps=ctx.epsilon).relu()

        if backward_needs_twin(grad):
            grads = twin_gradients(twin, [features, weight, bias], ctx.needs_input_grad[:3], grad)
        else:
            grads = operators.norm_relu_backward(
                _channels_last(grad), features, mean, variance, weight, bias, ctx.epsilon
            )
        return *grads, None, None, None


def _channels_last(grad: Tensor) -> Tensor:
    return grad.contiguous(memory_format=torch.channels_last)
