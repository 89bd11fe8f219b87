"""Attaches derivatives to a compiled operator."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

_below_autograd = torch._C._AutoDispatchBelowAutograd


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
        return function.apply(*inputs)

    return call


def final_derivative(operator: Any) -> Callable[..., tuple[Tensor | None, ...]]:
    """Makes differentiating a backward operator an error. With no rule, the answer would be a silent zero."""

    def refuse(ctx: Any, *grads: Tensor) -> NoReturn:
        name = operator.name().partition("::")[2].removesuffix("_backward")
        raise NotImplementedError(f"aet_ext.ops.{name} has no second derivative")

    torch.library.register_autograd(operator, refuse)

    def call(*inputs: Any) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return operator(*inputs)
        with _below_autograd():
            return operator(*inputs)

    return call
