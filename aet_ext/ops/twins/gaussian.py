"""Twins of the Gaussian kernels. The fused one is their composition.

Their noise is Philox4x32-10 (Salmon and others, 2011) and the Box-Muller transform.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import common_dtype, working_dtype

_WORD = 0xFFFFFFFF


def reparameterize(mean: Tensor, log_var: Tensor, noise: Tensor, *, samples: float = 1) -> Tensor:
    """`noise` is the noise itself, or an int64 key."""
    dtype = common_dtype(mean, log_var, noise)
    working = working_dtype(dtype)
    eps = noise.to(working) if noise.is_floating_point() else normal_noise(noise, mean.shape, working)
    return (mean.to(working) + (log_var.to(working) / 2).exp() * (eps * samples**-0.5)).to(dtype)


def gaussian_nll(mean: Tensor, log_var: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    dtype = common_dtype(mean, log_var, target)
    mean, log_var, target = (tensor.to(working_dtype(dtype)) for tensor in (mean, log_var, target))
    # Divide before squaring: exp(-log_var) alone overflows first.
    residual = (target - mean) * (-log_var.detach() / 2).exp()
    # The last factor is 1. It carries the derivatives, which would overflow on their way through the first.
    loss = log_var / 2 + residual / 2 * residual * (log_var.detach() - log_var).exp()
    if reduction == "mean":  # Divided first, since the sum may overflow.
        loss = (loss / loss.numel()).sum() if loss.numel() else loss.mean()
    elif reduction == "sum":
        loss = loss.sum()
    device = mean.device.type
    return (
        loss
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        else loss.to(dtype)
    )


def normal_noise(key: Tensor, shape: Sequence[int], dtype: torch.dtype, first_counter: int = 0) -> Tensor:
    """Counter `i` gives elements `4 * i` to `4 * i + 3`."""
    count = math.prod(shape)
    counter = first_counter + torch.arange((count + 3) // 4, device=key.device)
    zero = torch.zeros_like(counter)
    words = philox([counter & _WORD, counter >> 32, zero, zero], [key & _WORD, key >> 32 & _WORD])
    normals = []
    for first, second in (words[:2], words[2:]):
        # Rounded to float32 in every dtype, so that one key gives one noise.
        uniform = (first >> 1 | 1).float().to(dtype) * 2.0**-31
        radius = (-2 * uniform.log()).sqrt()
        angle = (second >> 8).to(dtype) * (2 * math.pi * 2.0**-24)
        normals += [radius * angle.cos(), radius * angle.sin()]
    return torch.stack(normals, 1).flatten()[:count].view(tuple(shape))


def philox(counter: list[Tensor], key: list[Tensor]) -> list[Tensor]:
    """Four 32-bit words from four of counter and two of key, each held in int64."""
    for _ in range(10):
        high0, low0 = _multiply_wide(counter[0], 0xD2511F53)
        high1, low1 = _multiply_wide(counter[2], 0xCD9E8D57)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) & _WORD, (key[1] + 0xBB67AE85) & _WORD]
    return counter


def _multiply_wide(word: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    # In two halves, since the whole product overflows int64.
    lower = word * (factor & 0xFFFF)
    upper = word * (factor >> 16) + (lower >> 16)
    return upper >> 16, (upper & 0xFFFF) << 16 | lower & 0xFFFF
