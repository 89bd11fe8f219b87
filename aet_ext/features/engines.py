"""Quicker ways to run a frozen transformer on an x86 processor: its linear layers through oneDNN.

These operators are the ones that torch's compiler emits. They take plain tensors, so they do not go with
`torch.ao.quantization`, and they need no export. ONNX Runtime's and OpenVINO's int8 were about as fast, but
only after 20 seconds of exporting, and both libraries send telemetry by default.
"""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)
_LAYERS_A_BLOCK = 4
_ROUNDING = 2.0**23  # A float32 of this size has whole steps, and its lowest byte counts them.


def has_onednn(device: torch.device) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def has_vnni() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_vnni_supported()


class Float32Linear(nn.Module):
    """Torch's own goes through MKL, which is up to half as fast on AMD's processors."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens, self.weight, self.bias, "none", [], "")


class Int8Linear(nn.Module):
    """Each token has its own range, so that no image depends on another. `usual` is a sample of tokens."""

    def __init__(self, layer: nn.Linear, usual: Tensor) -> None:
        super().__init__()
        # A few channels are far larger than the rest. As in SmoothQuant, the weights take half of that on.
        self.gain = (_sizes(layer.weight, 0.01) / _sizes(usual, 0.5)).sqrt()
        weight = layer.weight / self.gain
        # Without VNNI, two neighbours' products are added in 16 bits, which this keeps from saturating.
        pairs = weight[:, ::2] + weight[:, 1::2]
        self.steps = torch.maximum(weight.abs().amax(1), pairs.abs_().amax(1)).clamp(min=1e-20) / 127
        levels = weight.div_(self.steps[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.sums, self.bias = levels.sum(1) * self.steps, layer.bias
        self.zeros = torch.zeros(len(levels), dtype=torch.long)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens * self.gain
        low, high = tokens.amin(-1, keepdim=True), tokens.amax(-1, keepdim=True)
        step = (high.clamp_(min=0) - low.clamp_(max=0)).div_(254).clamp_(min=1e-20)
        zero = low.div_(step).floor_()
        levels = tokens.mul_(step.reciprocal()).add_(_ROUNDING - zero).view(torch.int32).to(torch.uint8)
        output = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, output.addcmul_(zero, self.sums), step, out=output)


def in_float32(network: Network) -> Network:
    return _with_layers(network, Float32Linear)


@torch.no_grad()
def in_int8(network: Network, feed: Callable[[Tensor], Tensor]) -> Network:
    """`feed` prepares images from 0 to 1. A made-up one shows the channels' sizes, so all runs share them."""
    probe, inputs = in_float32(network), {}
    for layer in probe.modules():
        if isinstance(layer, Float32Linear):
            layer.register_forward_pre_hook(lambda own, given: inputs.update({own.weight: given[0]}))
    probe(feed(_clouds()))
    # Later blocks enlarge the first one's errors. Rounding it too tripled the worst image's.
    first = set(list(inputs)[:_LAYERS_A_BLOCK])
    return _with_layers(
        network,
        lambda layer: (
            Float32Linear(layer) if layer.weight in first else Int8Linear(layer, inputs[layer.weight])
        ),
    )


def _with_layers(network: Network, replace: Callable[[nn.Linear], nn.Module]) -> Network:
    """A copy with other linear layers, which shares every weight."""
    known: dict[int, object] = {id(each): each for each in network.parameters()}
    known |= {id(each): replace(each) for each in network.modules() if type(each) is nn.Linear}
    return copy.deepcopy(network, known)


def _sizes(rows: Tensor, floor: float) -> Tensor:
    sizes = rows.flatten(0, -2).square().mean(0).sqrt()
    return sizes + floor * sizes.mean() + 1e-12


def _clouds() -> Tensor:
    """An image with detail at every scale, as photographs have."""
    seeded = torch.Generator().manual_seed(0)
    layers = (torch.randn(1, 4, 2**power, 2**power, generator=seeded) for power in range(1, 7))
    noise = torch.stack([F.interpolate(each, 128, mode="bicubic") for each in layers]).sum(0)
    return (0.5 + 0.08 * noise[:, :1] + 0.03 * noise[:, 1:]).clamp(0, 1)
