"""Arithmetic on batches of 3x3 matrices.

It avoids `matmul`, which autocast and TF32 would round to far less than a pixel's worth of precision.
"""

import functools
from typing import Any

import torch
from torch import Tensor

UNIT_CORNERS = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))


def constant(
    values: tuple[Any, ...], device: torch.device | str, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Read-only values, copied to each device once: a copy in every step would wait for the GPU."""
    if torch.compiler.is_compiling():
        return torch.tensor(values, dtype=dtype, device=device)
    return _resident(values, device, dtype)


@functools.cache
def _resident(values: tuple[Any, ...], device: torch.device | str, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def multiply(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def adjugate(matrices: Tensor) -> Tensor:
    """A multiple of the inverse, which as a homography is the inverse."""
    return torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(-2, -2)).transpose(-1, -2)


def unit_to_pixels(matrices: Tensor, size: tuple[int, int]) -> Tensor:
    """From coordinates in which the image spans [0, 1] to those with pixel centres at whole numbers."""
    height, width = size
    to_pixels = ((width, 0, -0.5), (0, height, -0.5), (0, 0, 1))
    to_unit = ((1 / width, 0, 0.5 / width), (0, 1 / height, 0.5 / height), (0, 0, 1))
    device = matrices.device
    return multiply(multiply(constant(to_pixels, device), matrices), constant(to_unit, device))


def project(matrices: Tensor, points: Tensor) -> Tensor:
    """Where each of `N` matrices takes `P x 2` points: `N x P x 2`."""
    homogeneous = torch.nn.functional.pad(points, (0, 1), value=1.0)
    moved = multiply(matrices, homogeneous.T).transpose(-1, -2)
    return moved[..., :2] / moved[..., 2:]
