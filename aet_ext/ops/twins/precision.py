"""The precision in which twins work, and that of an operator's result."""

import torch
from torch import Tensor


def common_dtype(*tensors: Tensor | None) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None and tensor.is_floating_point()}
    if len(dtypes) == 1:
        return dtypes.pop()
    return torch.float64 if torch.float64 in dtypes else torch.float32


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def in_float64(tensor: Tensor) -> Tensor:
    """For matrices and points. Apple's GPUs have no float64, so there they visit the CPU."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def rounding_error(dtype: torch.dtype) -> float:
    """The relative size below which a determinant of such numbers cannot be told from zero."""
    return 4 * torch.finfo(dtype).eps if dtype == torch.float64 else torch.finfo(torch.float32).eps
