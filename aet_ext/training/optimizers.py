"""SGD, AdamW and Muon, with a group of parameters for each schedule."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support.errors import InputError
from ..config.schema import Training

# Its authors' odd polynomial, which drives singular values in (0, 1] to near 1 in a few rounds.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ROUNDS = 4
# AdamW's usual root mean square step (Liu and others, 2025). Matching it lets one rate serve both.
_STEP_SIZE = 0.2


def make_optimizer(
    model: nn.Module, settings: Training, device: torch.device, graph: bool
) -> torch.optim.Optimizer:
    biases = {id(layer.bias) for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)}
    groups: dict[tuple[str, float], list[nn.Parameter]] = {("", 1.0): []}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            prefix = max(
                (p for p in settings.schedule_for if f"{name}.".startswith(f"{p}.")), key=len, default=""
            )
            factor = settings.bias_rate if id(parameter) in biases else 1.0
            groups.setdefault((prefix, factor), []).append(parameter)
    if unused := sorted(settings.schedule_for.keys() - {prefix for prefix, _ in groups}):
        raise InputError(f"training.schedule_for: no trained parameter's name starts with {unused[0]!r}")
    parameters = [
        {
            "params": members,
            "prefix": prefix,
            "factor": factor,
            # A faster rate must not decay its weights faster too.
            "weight_decay": settings.weight_decay / factor,
            "muon_rows": settings.muon_rows,
            # A captured step reads its rate from the device.
            "lr": torch.zeros((), device=device) if graph else 0.0,
        }
        for (prefix, factor), members in groups.items()
    ]
    momentum, decay = settings.momentum, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, momentum=momentum, nesterov=momentum > 0, weight_decay=decay, fused=True
        )
    adaptive = Muon if settings.optimizer == "muon" else torch.optim.AdamW
    return adaptive(parameters, betas=(momentum, 0.999), weight_decay=decay, fused=True, capturable=graph)


class Muon(torch.optim.AdamW):
    """Muon (Jordan and others, 2024) for convolutions' filters, with AdamW for every other parameter.

    `torch.optim.Muon` takes only matrices, and works in bfloat16, which most CPUs have to emulate. This takes
    AdamW's arguments; its first beta is the filters' momentum. A step uses up their gradients.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.ndim == 4 and parameter.grad is not None:
                    self._move(parameter, parameter.grad, group)
                    parameter.grad = None  # AdamW passes over what has no gradient.
        super().step(closure)

    def _move(self, filters: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, momentum = self.state[filters], group["betas"][0]
        if not state:
            # AdamW's `load_state_dict` expects a count of steps in every state.
            state.update(average=torch.zeros_like(filters), step=filters.new_zeros((), dtype=torch.float32))
        ahead = gradient.lerp(state["average"].lerp_(gradient, 1 - momentum), momentum)
        most = group.get("muon_rows") or len(filters)
        rows = next(count for count in range(most, 0, -1) if len(filters) % count == 0)
        direction = orthogonalise(ahead.flatten(1).unflatten(0, (-1, rows)))
        size = _STEP_SIZE * math.sqrt(max(direction.shape[1:]))
        filters.mul_(1 - group["lr"] * group["weight_decay"])
        filters.sub_(direction.reshape(filters.shape) * (group["lr"] * size))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Each matrix with its singular vectors kept, and all but its tiniest singular values from 0.6 to 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    # A dead channel's average decays to subnormal numbers, which a CPU multiplies many times more slowly.
    matrices = F.hardshrink(matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12), 1e-8)
    # Each round multiplies by a polynomial of the square `gram`, so the long side is needed only twice.
    gram, factors = matrices @ matrices.mT, list[Tensor]()
    for _ in range(_ROUNDS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return functools.reduce(torch.matmul, reversed(factors)) @ matrices
