"""The quick classifier of pixels: two layers on filters and pretrained features, fitted in under a second."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..features.filters import filters
from ..features.space import column_statistics
from ..models.unet import enlarged

_HIDDEN, _BATCH, _RATE = 48, 512, 1e-2
# Noise keeps it from leaning on any one of them, which pays on images unlike the painted ones.
_FILTER_NOISE, _FEATURE_NOISE = 0.4, 0.5


@dataclass(frozen=True)
class Pixels:
    """Some marked pixels, a row each. `weights` says how many each stands for."""

    filters: Tensor
    features: Tensor
    classes: Tensor
    weights: Tensor
    held_out: Tensor
    groups: Tensor

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: Tensor) -> "Pixels":
        return Pixels(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def joined(parts: "list[Pixels]") -> "Pixels":
        return Pixels(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Pixels)))


class PixelClassifier(nn.Module):
    filter_weight: Tensor
    feature_weight: Tensor
    bias: Tensor
    out_weight: Tensor
    out_bias: Tensor

    def __init__(self, tensors: Mapping[str, Tensor], oriented: bool) -> None:
        super().__init__()
        self.oriented = oriented
        for name in ("filter_weight", "feature_weight", "bias", "out_weight", "out_bias"):
            self.register_buffer(name, tensors[name].detach().contiguous())

    @staticmethod
    @torch.enable_grad()
    def fit(pixels: Pixels, classes: int, oriented: bool, seed: int = 0) -> "PixelClassifier":
        generator, steps = torch.Generator().manual_seed(seed), min(600, 180 + 10 * classes)
        mean, std = column_statistics(pixels.filters)
        rows, count = torch.cat([(pixels.filters - mean) / std, pixels.features], 1), len(mean)
        noise = torch.tensor([_FILTER_NOISE] * count + [_FEATURE_NOISE] * pixels.features.shape[1])
        noise = noise * torch.randn(16 * _BATCH, len(noise), generator=generator)
        weights = [
            (torch.rand(shape, generator=generator) - 0.5) * 2 / shape[1] ** 0.5
            for shape in ((_HIDDEN, rows.shape[1]), (classes, _HIDDEN))
        ]
        first, second, bias, out_bias = parameters = [
            each.requires_grad_() for each in (*weights, torch.zeros(_HIDDEN), torch.zeros(classes))
        ]
        optimizer = torch.optim.Adam(parameters, fused=True)
        batches = torch.multinomial(
            evened(pixels.classes, pixels.weights), steps * _BATCH, True, generator=generator
        )
        for step, batch in enumerate(batches.split(_BATCH)):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            hidden = F.linear(rows[batch] + noise.view(16, _BATCH, -1)[step % 16], first, bias).relu()
            optimizer.zero_grad()
            F.cross_entropy(F.linear(hidden, second, out_bias), pixels.classes[batch]).backward()
            optimizer.step()
        scaled = first[:, :count] / std
        tensors = {"filter_weight": scaled, "feature_weight": first[:, count:], "bias": bias - scaled @ mean}
        return PixelClassifier(tensors | {"out_weight": second, "out_bias": out_bias}, oriented)

    def forward(self, pixels: Tensor, features: Tensor) -> Tensor:
        """As `UNet`. The features are weighed before they are enlarged, which is far less work."""
        hidden = F.conv2d(
            filters(pixels, oriented=self.oriented), self.filter_weight[..., None, None], self.bias
        )
        if self.feature_weight.shape[1]:
            hidden += enlarged(F.conv2d(features, self.feature_weight[..., None, None]))
        return F.conv2d(hidden.relu_(), self.out_weight[..., None, None], self.out_bias)

    def classes_of(self, pixels: Pixels) -> Tensor:
        hidden = (
            F.linear(pixels.filters, self.filter_weight, self.bias) + pixels.features @ self.feature_weight.T
        )
        return F.linear(hidden.relu(), self.out_weight, self.out_bias).argmax(1)


def evened(classes: Tensor, weights: Tensor) -> Tensor:
    """Each class is drawn by the root of its area, so that a rare one is learned and does not spread."""
    return weights / classes.bincount(weights)[classes].sqrt()
