"""A sequence of torch's layers that runs its pooling, batch norm and ReLU through our kernels."""

import torch
from torch import Tensor, nn

from ...ops import _layers


class Fused(nn.Sequential):
    """Computes what `nn.Sequential` does. A layer that the kernels cannot stand in for runs as it is."""

    def _get_name(self) -> str:
        return "Sequential"  # Cached features are found by how their network prints.

    def forward(self, features: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return self._with_kernels(features)
        for layer in self:
            features = layer(features)
        return features

    @torch.jit.unused
    def _with_kernels(self, features: Tensor) -> Tensor:
        waiting = list(self)
        while waiting:
            layer = waiting.pop(0)
            if _is_pool(layer) and _layers.kernels_take(features):
                features = _layers.max_pool(features)
            elif waiting and _is_plain(waiting[0], nn.ReLU) and _is_norm_for(layer, features):
                features = _norm_relu(layer, features)  # type: ignore[arg-type]
                waiting.pop(0)
            else:
                features = layer(features)
        return features


def _is_plain(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """A hook must see its layer called."""
    return type(layer) is kind and not (
        layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    )


def _is_pool(layer: nn.Module) -> bool:
    return (
        _is_plain(layer, nn.MaxPool2d)
        and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1)
        and layer.ceil_mode is True
        and not layer.return_indices
    )


def _is_norm_for(layer: nn.Module, features: Tensor) -> bool:
    if not (_is_plain(layer, nn.BatchNorm2d) and _layers.kernels_take(features)):
        return False
    assert isinstance(layer, nn.BatchNorm2d)
    if not (layer.affine and layer.track_running_stats and layer.weight.dtype == torch.float32):
        return False
    if layer.num_features != features.shape[1]:
        return False
    return features.numel() > layer.num_features if layer.training else not torch.is_grad_enabled()


def _norm_relu(norm: nn.BatchNorm2d, features: Tensor) -> Tensor:
    running_mean, running_var, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    assert running_mean is not None and running_var is not None and batches is not None
    if not norm.training:
        return _layers.fixed_norm_relu(features, running_mean, running_var, norm.weight, norm.bias, norm.eps)
    result, mean, variance = _layers.batch_norm_relu(features, norm.weight, norm.bias, norm.eps)
    count = features.numel() // len(mean)
    batches.add_(1)
    momentum = 1 / int(batches) if norm.momentum is None else norm.momentum
    # Through `data`, as torch's own kernel does: a graph that has saved them stays valid.
    running_mean.data.lerp_(mean, momentum)
    running_var.data.lerp_(variance * (count / (count - 1)), momentum)
    return result
