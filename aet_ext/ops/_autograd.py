"""Attaches derivatives to a compiled operator."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._modes import needs_plain_torch

_below_autograd = torch._C._AutoDispatchBelowAutograd
_is_batched = torch._C._functorch.is_legacy_batchedtensor


def differentiable(
    operator: Any, save: Callable[..., None], backward: Callable[..., tuple[Tensor | None, ...]]
) -> Callable[..., Tensor]:
    """Registers the rule with the dispatcher, and returns a quicker way to call the operator.

    Tracing needs the registered rule. Eager calls take the same rule through a plain
    `autograd.Function`, which has about half the overhead.
    """
    torch.library.register_autograd(operator, backward, setup_context=save)

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        with _below_autograd():
            output = operator(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(operator.name().partition("::")[2], (torch.autograd.Function,), methods)

    def call(*inputs: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return operator(*inputs)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs):
            return function.apply(*inputs)
        with _below_autograd():
            return operator(*inputs)

    return call


def final_derivative(operator: Any) -> Callable[..., tuple[Tensor | None, ...]]:
    """Makes differentiating a backward operator an error. With no rule, the answer would be a silent zero.

    Only a direct call can get there: a gradient that is to be differentiated comes from `twin_gradients`.
    """

    def refuse(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError(f"{operator.name()} has no derivative; call the function in aet_ext.ops")

    torch.library.register_autograd(operator, refuse)

    def call(*inputs: Any) -> tuple[Tensor | None, ...]:
        if torch.compiler.is_compiling():
            return operator(*inputs)
        with _below_autograd():
            return operator(*inputs)

    return call


def backward_needs_twin(grad: Tensor) -> bool:
    """Whether the gradient is itself differentiated, or taken for a batch of incoming ones at once."""
    return torch.is_grad_enabled() or needs_plain_torch() or _is_batched(grad)


def twin_gradients(
    twin: Callable[..., Tensor], inputs: Sequence[Any], needed: Sequence[bool], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """Runs the twin again and lets autograd differentiate it."""
    differentiated = torch.is_grad_enabled()
    with torch.enable_grad():
        # Through views, so that a tensor given twice, or made from another input, counts once in each place.
        views = [x.view_as(x) if wanted else x for x, wanted in zip(inputs, needed, strict=True)]
        leaves = [x for x, wanted in zip(views, needed, strict=True) if wanted]
        grads = iter(torch.autograd.grad(twin(*views), leaves, grad, create_graph=differentiated))
    return tuple(next(grads) if wanted else None for wanted in needed)
