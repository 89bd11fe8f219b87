"""`grid_sample` for the warps in which it agrees with the twin, which is many times slower."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .._modes import needs_plain_torch

_PADDINGS = {"fill": "zeros", "border": "border", "reflection": "reflection"}
_FARTHEST = 2  # Sides of the image from its centre. Beyond, a normalised coordinate loses precision.


def may_serve(images: Tensor, maps: Tensor) -> bool:
    """Not where choosing by image would wait for a device or break a graph, nor for any derivative.

    float64 is left to the twin, which is the tests' reference.
    """
    is_traced = needs_plain_torch() or torch.compiler.is_compiling() or torch.jit.is_tracing()
    is_plain = not (is_traced or (torch.is_grad_enabled() and (images.requires_grad or maps.requires_grad)))
    is_area = images.numel() > 0 and min(images.shape[2:]) > 1
    return is_plain and is_area and images.is_cpu and images.dtype == torch.float32


def sample(
    images: Tensor, maps: Tensor, size: tuple[int, int], mode: str, padding: str, fills: Tensor
) -> tuple[Tensor, Tensor]:
    """The warped images, and whether each is right. `maps` lead from destination to source."""
    height, width = images.shape[2:]
    to_unit = maps.new_tensor([[2 / (width - 1), 0, -1], [0, 2 / (height - 1), -1], [0, 0, 1]])
    across, down, origin = (to_unit.double() @ maps.double()).float()[..., None, None].unbind(2)
    u, v = (torch.arange(side, dtype=maps.dtype, device=maps.device) for side in size[::-1])
    mapped = across * u + (down * v[:, None] + origin)
    grid = mapped[:, :2].div_(mapped[:, 2:])
    is_near = grid.abs().amax((1, 2, 3)) < 2 * _FARTHEST
    if not is_near.all():
        grid[~is_near] = 0

    def read(source: Tensor) -> Tensor:
        return F.grid_sample(source, grid.permute(0, 2, 3, 1), mode, _PADDINGS[padding], align_corners=True)

    warped = read(images)
    if padding == "fill" and fills.any():
        warped += fills[..., None] * (1 - read(images.new_ones(()).expand(len(images), 1, height, width)))
    # Whole-pixel moves must be exact, and a tap with no weight must not bring in its NaN.
    is_whole = (maps == maps.round()).flatten(1).all(1)
    return warped, is_near & ~is_whole & warped.sum((1, 2, 3)).isfinite()
