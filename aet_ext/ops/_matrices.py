"""The forms in which the warps take their matrices."""

import torch
from torch import Tensor

from ._checks import check_device, check_tensor


def one_matrix_each(matrices: Tensor, name: str, batch: Tensor) -> Tensor:
    """`N x 3 x 3`, for the `N` items of `batch`, which the user knows as `name`."""
    check_tensor("matrices", matrices)
    check_device("matrices", matrices, name, batch)
    count, shape = batch.shape[0], matrices.shape
    if shape == (count, 3, 3):
        return matrices
    if shape[-2:] not in ((3, 3), (2, 3)) or shape[:-2] not in ((), (1,), (count,)):
        raise ValueError(
            f"expected matrices of shape {count} x 3 x 3 or {count} x 2 x 3, or one such matrix for all "
            f"the {name}; got {tuple(shape)}"
        )
    if shape[-2] == 2:
        last_row = torch.eye(3, dtype=matrices.dtype, device=matrices.device)[2:]
        matrices = torch.cat([matrices, last_row.expand(*shape[:-2], 1, 3)], -2)
    return matrices.expand(count, 3, 3)
