"""What torch is doing around a call: `torch.func`, forward-mode derivatives or an export to ONNX."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

transforms_active = torch._C._are_functorch_transforms_active


def exporting_onnx() -> bool:
    return (torch.compiler.is_compiling() or torch.jit.is_tracing()) and torch.onnx.is_in_onnx_export()


def needs_plain_torch() -> bool:
    """Whether something has to see each step of the arithmetic, which a kernel hides."""
    return transforms_active() or forward_ad._current_level >= 0 or exporting_onnx()


def only_vmap() -> bool:
    """Whether `vmap` is the sole reason for `needs_plain_torch`."""
    if not transforms_active() or torch.compiler.is_compiling() or forward_ad._current_level >= 0:
        return False
    return all(level.key() == _functorch.TransformType.Vmap for level in _functorch.get_interpreter_stack())


@contextmanager
def readable(tensor: Tensor) -> Iterator[Tensor]:
    """The values behind `torch.func`'s wrappers, with the dimensions that `vmap` hides in front."""
    if not transforms_active():
        yield tensor.detach()
        return
    hidden = []
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            hidden.append(_functorch.maybe_get_bdim(tensor))
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C._DisableFuncTorch():
        for position, dimension in enumerate(reversed(hidden)):
            tensor = tensor.movedim(position + dimension, position)
        yield tensor.detach()
