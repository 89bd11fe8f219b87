"""Checks on a tensor that the caller gives for the result."""

import torch
from torch import Tensor

from ._checks import check_device, check_tensor
from ._modes import needs_plain_torch


def check_out(out: Tensor, shape: tuple[int, ...], **inputs: Tensor | None) -> None:
    """It has the dtype and the device of the first input."""
    given = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    first_name, first = next(iter(given.items()))
    check_tensor("out", out, (first.dtype,))
    check_device("out", out, first_name, first)
    if out.shape != shape:
        raise ValueError(f"expected out of shape {shape}, got {tuple(out.shape)}. It is never resized")
    for name, tensor in [*given.items(), ("out", out)]:
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"no gradient passes through out, but {name} requires one: leave out unset, or call under "
                "torch.no_grad()"
            )
    if not writes_in_place() or out.is_meta or out.numel() == 0:
        return
    if not out.is_contiguous() and _overlaps_itself(out):
        raise ValueError(
            f"expected each element of out to have its own memory, but its strides are {out.stride()}: "
            "pass out.clone()"
        )
    start, end = _bytes(out)
    for name, tensor in given.items():
        other_start, other_end = _bytes(tensor)
        if start < other_end and other_start < end:
            raise ValueError(f"expected out to lie apart from {name} in memory: pass a tensor of its own")


def writes_in_place() -> bool:
    """Traced and transformed tensors have no address to check. Their result is made, and then copied."""
    return not (torch.compiler.is_compiling() or needs_plain_torch())


def _bytes(tensor: Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.itemsize


def _overlaps_itself(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False
