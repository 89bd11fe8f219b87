"""Twins of the Gaussian kernels. The fused one is their composition."""

import torch
from torch import Tensor

from .._elementwise import common_dtype
from .noise import normal_noise
from .precision import working_dtype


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
    residual = (target - mean) * (-log_var / 2).exp()
    loss = log_var / 2 + residual / 2 * residual
    if reduction != "none":
        loss = loss.mean() if reduction == "mean" else loss.sum()
    device = mean.device.type
    return (
        loss
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        else loss.to(dtype)
    )
