"""What the Gaussian operators share: operands of one shape, their order in memory, and the noise key."""

import torch
from torch import Tensor

from ._checks import FLOATS, check_device, check_tensor
from ._modes import exporting_onnx


def check_operands(mean: Tensor, **others: Tensor) -> None:
    check_tensor("mean", mean)
    shape, device = mean.shape, mean.device
    for name, value in others.items():
        if not isinstance(value, Tensor) or value.dtype not in FLOATS or value.device != device:
            check_tensor(name, value)
            check_device(name, value, "mean", mean)
        if value.shape != shape:
            raise ValueError(
                f"expected {name} to have the shape of mean, {tuple(shape)}; got {tuple(value.shape)}. "
                "Nothing is broadcast: reshape or expand it"
            )


def noise_or_key(mean: Tensor, noise: Tensor | None, generator: torch.Generator | None) -> Tensor:
    """The caller's noise, or a fresh int64 key from which a kernel makes its own."""
    if noise is not None:
        if generator is not None:
            raise ValueError("expected either noise or a generator to draw it, got both")
        check_operands(mean, noise=noise)
        return noise
    if exporting_onnx():
        if generator is not None:
            raise ValueError("an ONNX model cannot hold a generator: pass noise, or let its runtime draw it")
        return torch.randn_like(mean)
    if generator is None:
        return torch.randint(2**63 - 1, (), device=mean.device)
    if generator.device.type != mean.device.type:
        raise ValueError(f"expected a generator on the device of mean, {mean.device}; got {generator.device}")
    return torch.randint(2**63 - 1, (), device=mean.device, generator=generator)


def memory_order(tensor: Tensor) -> list[int] | None:
    """Dimensions from outermost to innermost, or None for the usual order.

    The kernels walk contiguous arrays. Permuting first lets them take any dense layout without a copy.
    """
    if tensor.is_contiguous():
        return None
    strides = tensor.stride()
    order: list[int] = []
    for dimension, stride in enumerate(strides):
        if stride == 0:
            return None
        # An insertion sort, since torch.compile cannot trace `sorted` on symbolic strides.
        order.insert(len([other for other in order if strides[other] >= stride]), dimension)
    return order


def permuted(order: list[int], *tensors: Tensor) -> list[Tensor]:
    """A key has no dimensions, and stays as it is."""
    return [tensor.permute(order) if tensor.dim() else tensor for tensor in tensors]


def restored(order: list[int] | None, tensor: Tensor) -> Tensor:
    if order is None or tensor.dim() == 0:
        return tensor
    return tensor.permute([order.index(dimension) for dimension in range(len(order))])


def common_dtype(*tensors: Tensor | None) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None and tensor.is_floating_point()}
    if len(dtypes) == 1:
        return dtypes.pop()
    return torch.float64 if torch.float64 in dtypes else torch.float32
