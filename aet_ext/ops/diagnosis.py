"""What was built, and whether it computes the right thing on this machine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _library, twins
from .gaussian import gaussian_nll, noise_or_key, reparameterize, reparameterized_gaussian_nll
from .homography import homography_from_points
from .views import sample_views
from .warp import warp_perspective

_TOLERANCE = 1e-4

_Function = Callable[..., Tensor]


@dataclass(frozen=True)
class KernelCheck:
    """`error` is the largest difference from the float64 twin, as a fraction of its largest value."""

    name: str
    error: float
    tolerance: float
    passed: bool


def describe_build() -> dict[str, Any]:
    info = _library.build_info
    return {
        "kernels": not _library.absence,
        "advice": _library.absence or None,
        "compiler": info.compiler or None,
        "built_against_torch": info.torch_version or None,
        "instruction_sets_built": list(info.instruction_sets),
        "instruction_sets_supported": _library.supported_instruction_sets(),
        "instruction_set": _library.instruction_set or None,
        "cuda_built": bool(info.cuda_version),
        "cuda_version": info.cuda_version or None,
        "cuda_architectures": info.cuda_architectures.split(),
        "cuda_loaded": _library.cuda_loaded,
    }


def check_kernels(device: torch.device) -> list[KernelCheck]:
    """Runs each operator in float32 on `device`, forward and backward, against its twin on the CPU."""
    checks = []
    if _library.absence:
        _library._announced.add("every")  # `describe_build` says it.
    with torch.enable_grad():
        for name, kernel, twin, inputs in _cases(device):
            results = _evaluate(kernel, [tensor.to(device) for tensor in inputs])
            expected = _evaluate(twin, [tensor.double() for tensor in inputs])
            checks.append(_compare(name, results[:1], expected[:1]))
            if len(results) > 1:
                checks.append(_compare(f"{name} backward", results[1:], expected[1:]))
    return checks


def _evaluate(function: _Function, inputs: list[Tensor]) -> list[Tensor]:
    """The result, then the gradient of each input that has one."""
    result = function(*inputs)
    if not result.requires_grad:
        return [result]
    weights = torch.arange(result.numel(), device="cpu").cos().view(result.shape).to(result)
    return [result.detach(), *torch.autograd.grad(result, inputs, weights)]


def _compare(name: str, results: list[Tensor], expected: list[Tensor]) -> KernelCheck:
    errors = [(a.cpu() - b).abs().max() / b.abs().max() for a, b in zip(results, expected, strict=True)]
    error = torch.stack(errors).max().item()
    return KernelCheck(name, error, _TOLERANCE, error <= _TOLERANCE)


def _cases(device: torch.device) -> Iterator[tuple[str, _Function, _Function, list[Tensor]]]:
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu").requires_grad_()

    def seeded() -> torch.Generator:
        return torch.Generator(device).manual_seed(0)

    size = (19, 37)
    corners = torch.tensor([[0.0, 0], [36, 0], [36, 18], [0, 18]], device="cpu").repeat(3, 1, 1)
    points = [corners + 6 * uniform(3, 4, 2) - 3 for _ in range(2)]
    yield "homography_from_points", homography_from_points, twins.homography_from_points, points

    images, matrices = uniform(3, 3, *size), twins.homography_from_points(*points)
    warps = partial(warp_perspective, fill=0.5), partial(twins.warp_perspective, fill=0.5)
    yield "warp_perspective", *warps, [images, matrices]

    def views(function: Callable[..., Any], matrices: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        pixels = (255 * images.detach()).to(mean.device, torch.uint8)
        crops = mean.new_tensor([[0, 0, 0], [-2, 3, 1], [4, -1, 1]], dtype=torch.int32)
        options = {"mean": mean, "std": std, "fill": 0.5, "dtype": mean.dtype}
        return torch.cat(function(pixels, crops, matrices, size, **options))

    inputs = [tensor.detach() for tensor in (matrices, uniform(3), 1 + uniform(3))]
    yield "sample_views", partial(views, sample_views), partial(views, twins.sample_views), inputs

    operands = [uniform(7, 301) for _ in range(4)]
    key = noise_or_key(operands[0].to(device), None, seeded()).cpu()
    sample = partial(twins.reparameterize, noise=key)
    yield "reparameterize", partial(reparameterize, generator=seeded()), sample, operands[:2]
    yield "gaussian_nll", gaussian_nll, twins.gaussian_nll, operands[:3]

    def composed(mean: Tensor, log_var: Tensor, target: Tensor, target_log_var: Tensor) -> Tensor:
        return twins.gaussian_nll(sample(mean, log_var), target_log_var, target)

    fused = partial(reparameterized_gaussian_nll, generator=seeded())
    yield "reparameterized_gaussian_nll", fused, composed, operands
