"""A small U-Net that takes a pretrained network's features in at its middle, and how it is trained."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support import processes
from ..images.windows import NOT_MARKED
from .base import Output, Trainable

# An image's sides are multiples of `CELL`. A pretrained map has `FEATURES` channels every `STRIDE` pixels.
CELL, STRIDE, FEATURES = 16, 8, 64
# The values of the plane of outlines, beside 0 and `NOT_MARKED`.
OUTLINE, CONTACT = 1, 2
_CONTACT_WEIGHT = 8.0  # Objects seldom touch, and only there is an outline of use.


class UNet(nn.Module):
    """It works at half size and below, which is far quicker, and answers for four pixels at once."""

    def __init__(self, channels: int, outputs: int, width: int, *, takes_features: bool) -> None:
        super().__init__()
        a, b, c = width, width * 3 // 2, width * 2
        self.down = nn.ModuleList(
            [
                _layer(2 * channels, a, 4, 2),
                nn.Sequential(_layer(a, b, 4, 2), _layer(b, b)),
                _layer(b, c, 2, 2),
            ]
        )
        self.side = nn.Sequential(nn.Dropout2d(0.2), nn.Conv2d(FEATURES, c, 1)) if takes_features else None
        self.middle, self.bottom = _layer(c, c), nn.Sequential(_layer(c, c, 2, 2), _layer(c, c), _layer(c, c))
        self.up = nn.ModuleList([_layer(c, b), _layer(b, a), _layer(a, a)])
        # The four start alike, as no filters for Muon to push apart, or short runs leave a checkerboard.
        self.out = nn.Linear(a, 4 * outputs)
        for each in self.out.parameters():
            each.data = each.data[::4].repeat_interleave(4, 0)

    def forward(self, pixels: Tensor, features: Tensor) -> Tensor:
        """Logits for each of the scaled `pixels`."""
        with torch.autocast(pixels.device.type, enabled=False):
            ground = nearby(pixels)
            contrast = (nearby(pixels.square()) - ground.square()).mean(1, keepdim=True).clamp(min=0)
            local = (pixels - enlarged(ground)) * enlarged((contrast + 0.01).rsqrt())
        maps = [torch.cat([pixels, local], 1).contiguous(memory_format=torch.channels_last)]
        for layer in self.down:
            maps.append(layer(maps[-1]))
        if self.side:
            maps[-1] = maps[-1] + self.side(features.contiguous(memory_format=torch.channels_last))
        maps[-1] = self.middle(maps[-1])
        deep = self.bottom(maps[-1])
        for layer in self.up:
            deep = layer(maps.pop() + F.interpolate(deep, scale_factor=2.0))
        return F.pixel_shuffle(F.conv2d(deep, self.out.weight[..., None, None], self.out.bias), 2).float()


class SelfTraining(Trainable):
    """Learns from two batches of crops, one of marks and one of guesses, in rounds.

    Attributes:
        teacher: The network as it was after the latest of the steps in `ends`. It guesses for the next round.
    """

    def __init__(self, network: UNet, classes: int, ends: Sequence[int], steps: int, strokes: bool) -> None:
        super().__init__()
        self.network, self.teacher = network, copy.deepcopy(network).requires_grad_(False)
        self._classes, self._ends, self._steps, self._strokes = classes, ends, steps, strokes

    def forward(self, *batches: Tensor) -> Output:
        """Each batch is its pixels, their features, and `N x 2 x H x W` classes and outlines."""
        pixels, features, targets = (torch.cat(batches[part::3]) for part in range(3))
        logits, sizes = self.network(pixels, features), [len(each) for each in batches[::3]]
        with torch.autocast(pixels.device.type, enabled=False):
            logs = logits[:, : self._classes].log_softmax(1)
            losses = map(_entropy_and_dice, logs.split(sizes), targets[:, 0].split(sizes))
            terms = dict(zip(("marks", "guesses"), losses, strict=True))
            loss = (terms["marks"] + terms["guesses"]) / 2
            if self._strokes:
                terms["edges"] = _changes_off_edges(logs.exp(), pixels)
            if logits.shape[1] > self._classes:
                terms["outlines"] = _outline_loss(logits[:, -1], targets[:, 1])
        return Output(loss + terms.get("edges", 0) + terms.get("outlines", 0), terms)

    def after_step(self, progress: float) -> None:
        if round(progress * self._steps) in self._ends:
            processes.share_buffers(self.network)
            self.teacher.load_state_dict(self.network.state_dict())


def nearby(maps: Tensor) -> Tensor:
    """The mean over 56x56 pixels, every `STRIDE`."""
    return F.avg_pool2d(F.pad(F.avg_pool2d(maps, STRIDE), (3, 3, 3, 3), mode="replicate"), 7, 1)


def enlarged(maps: Tensor, factor: int = STRIDE) -> Tensor:
    return F.interpolate(maps, scale_factor=float(factor), mode="bilinear") if factor > 1 else maps


def _layer(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _entropy_and_dice(logs: Tensor, classes: Tensor) -> Tensor:
    """Dice counts each class alike, however few its pixels."""
    known = (classes != NOT_MARKED)[:, None]
    truth = (classes[:, None] == torch.arange(logs.shape[1], device=logs.device)[:, None, None]).float()
    shares = logs.exp() * known
    dice = (2 * (shares * truth).sum((0, 2, 3)) + 1) / ((shares + truth).sum((0, 2, 3)) + 1)
    return 1 - dice.mean() - (logs * truth).sum() / known.sum().clamp(min=1)


def _changes_off_edges(shares: Tensor, pixels: Tensor) -> Tensor:
    """A Potts loss (Obukhov and others, 2019): between strokes, classes change where the image does."""
    smooth, total = F.avg_pool2d(F.pad(pixels, (1, 1, 1, 1), mode="replicate"), 3, 1), shares.new_zeros(())
    for axis in (2, 3):
        length = pixels.shape[axis] - 2
        steps = (smooth.narrow(axis, 0, length) - smooth.narrow(axis, 2, length)).square().mean(1)
        alike = (steps / (-2 * steps.mean((1, 2), keepdim=True) - 1e-6)).exp()
        agreement = (shares.narrow(axis, 0, length) * shares.narrow(axis, 2, length)).sum(1)
        total = total + (alike * (1 - agreement)).mean()
    return total


def _outline_loss(logits: Tensor, outlines: Tensor) -> Tensor:
    weights = torch.where(outlines == CONTACT, _CONTACT_WEIGHT, 1.0) * (outlines != NOT_MARKED)
    losses = F.binary_cross_entropy_with_logits(logits, (outlines > 0).float(), weights, reduction="sum")
    return losses / weights.sum().clamp(min=1)
