"""`grid_sample` for the warps in which it agrees with the twin, which is many times slower."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._modes import needs_plain_torch

_PADDINGS = {"fill": "zeros", "border": "border", "reflection": "reflection"}
_FARTHEST = 2  # Sides of the image from its centre. Beyond, a normalised coordinate loses precision.
_COLUMNS = np.array(list(itertools.permutations(range(3))))  # Of each term of a determinant.


def may_serve(images: Tensor, matrices: Tensor, mode: str, padding: str) -> bool:
    """Not where choosing by image would wait for a device or break a graph, nor for any derivative.

    float64 is left to the twin, which is the tests' reference.
    """
    if needs_plain_torch() or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if torch.is_grad_enabled() and (images.requires_grad or matrices.requires_grad):
        return False
    is_area = images.numel() > 0 and min(images.shape[2:]) > 1
    is_plain = type(images) is Tensor and images.is_cpu and images.dtype == torch.float32
    return is_area and is_plain and (mode, padding) != ("nearest", "reflection")  # Its ties would differ.


def sample(
    images: Tensor,
    matrices: Tensor,
    size: tuple[int, int],
    mode: str,
    padding: str,
    fills: Tensor,
    inverse: bool,
) -> tuple[Tensor, np.ndarray]:
    """The warped images, and whether each is right."""
    height, width = images.shape[2:]
    to_unit = np.array([[2 / (width - 1), 0, -1], [0, 2 / (height - 1), -1], [0, 0, 1]])
    maps, is_right = _maps(matrices.detach().double().numpy(), inverse, to_unit, size)
    maps = (maps if mode == "nearest" else to_unit @ maps).astype(np.float32)[..., None, None]
    u, v = (np.arange(side, dtype=np.float32) for side in size[::-1])
    mapped = maps[:, :, 0] * u + (maps[:, :, 1] * v[:, None] + maps[:, :, 2])
    places = mapped[:, :2] / mapped[:, 2:]
    if mode == "nearest":  # Rounded first, since normalising would move a tie.
        places = places.round() * to_unit.diagonal()[:2, None, None].astype(np.float32) - 1
    grid = torch.from_numpy(places.transpose(0, 2, 3, 1))

    warped = F.grid_sample(images, grid, mode, _PADDINGS[padding], align_corners=True)
    if padding == "fill" and fills.any():
        ones = images.new_ones(()).expand(len(images), 1, height, width)
        warped += fills[..., None] * (1 - F.grid_sample(ones, grid, mode, align_corners=True))
    # A tap with no weight must not bring in its NaN.
    return warped, is_right & np.isfinite(warped.sum((1, 2, 3)).numpy())


@np.errstate(all="ignore")
def _maps(
    matrices: np.ndarray, inverse: bool, to_unit: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """From destination to source, and which of them will do. On a few numbers NumPy is quicker than torch."""
    terms = matrices[:, (0, 1, 2), _COLUMNS].prod(2)
    is_sound = abs(terms @ (1, -1, -1, 1, 1, -1)) > 1e-5 * abs(terms).sum(1)
    maps = np.where(is_sound[:, None, None], matrices, np.eye(3))
    maps = maps if inverse else np.linalg.inv(maps)
    maps /= abs(maps[:, 2:]).max(2, keepdims=True)
    # Whole-pixel moves must be exact. Elsewhere the corners bound the picture, if no horizon crosses it.
    is_whole = (abs(maps - maps.round()) < 1e-6).all((1, 2))
    right, bottom = size[1] - 1, size[0] - 1
    corners = to_unit @ maps @ np.array([[0, right, 0, right], [0, 0, bottom, bottom], [1, 1, 1, 1]])
    divisors = corners[:, 2:] * np.sign(corners[:, 2:, :1])
    will_do = is_sound & ~is_whole & (abs(corners[:, :2]) < 2 * _FARTHEST * divisors).all((1, 2))
    return np.where(will_do[:, None, None], maps, np.eye(3)), will_do
