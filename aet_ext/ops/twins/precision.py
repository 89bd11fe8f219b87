"""The precision in which twins work."""

import torch
from torch import Tensor


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def in_float64(tensor: Tensor) -> Tensor:
    """For matrices and points. Apple's GPUs have no float64, so there they visit the CPU."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def rounding_error(dtype: torch.dtype) -> float:
    """The relative size below which a determinant of such numbers cannot be told from zero."""
    return 4 * torch.finfo(dtype).eps if dtype == torch.float64 else torch.finfo(torch.float32).eps
