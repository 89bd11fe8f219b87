"""Training crops: a patch's pixels, features and marks go through one homography together."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..._support import processes
from ..._support.seeds import Use, generator
from ...config.schema import Config, Symmetry
from ...heads.pixels import evened
from ...images.windows import NOT_MARKED
from ...models.unet import STRIDE
from ...ops import warp_perspective
from .patches import Patch, pick

_CENTRES = 128  # Of a class in a patch.
_ZOOM, _TILT, _LEAN = (
    0.2,
    1e-3,
    0.1,
)  # Deviations: of the log of the scale, a pixel, and in radians if upright.
_FEATURE_NOISE, DRAWS = 0.3, 6
_COLOUR = {"free": 1.0, "mild": 0.25, "fixed": 0.0}
_TO_TOKENS = torch.tensor([[1, 0, 0.5 - STRIDE / 2], [0, 1, 0.5 - STRIDE / 2], [0, 0, STRIDE]])


class Crops:
    """Around the pixels that have a target, with rare classes drawn more often than their area."""

    def __init__(
        self, patches: Sequence[Patch], targets: Sequence[Tensor], config: Config, device: torch.device
    ):
        self.config, self.device, choosing = config, device, np.random.default_rng(config.seed)
        picked = [pick(each[0], _CENTRES, choosing) for each in targets]
        self._places = [
            (number, place) for number, (places, _) in enumerate(picked) for place in places.tolist()
        ]
        classes = torch.cat(
            [each[0].flatten()[places] for each, (places, _) in zip(targets, picked, strict=True)]
        )
        self._odds = evened(classes.long(), torch.cat([weights for _, weights in picked]))
        self._sources = [
            (patch.pixels[None].to(device), patch.features[None].to(device), each[None].to(device))
            for patch, each in zip(patches, targets, strict=True)
        ]

    def draw(self, count: int, random: torch.Generator) -> list[Tensor]:
        """This process's share of `count` crops, as `SelfTraining` takes them."""
        config, size = self.config, self.config.images.size
        assert config.segment is not None
        places = [
            self._places[row] for row in torch.multinomial(self._odds, count, True, generator=random).tolist()
        ]
        sides = torch.tensor([self._sources[number][0].shape[:1:-1] for number, _ in places])
        flat, crop = torch.tensor([place for _, place in places]), torch.tensor(size[::-1])
        centres = torch.stack([flat % sides[:, 0], flat // sides[:, 0]], 1)
        centres = centres + 0.6 * crop * (torch.rand(count, 2, generator=random) - 0.5)
        margin = torch.minimum(0.4 * crop, sides / 2)
        there, back = torch.eye(3).repeat(2, count, 1, 1)
        there[:, :2, 2], back[:, :2, 2] = -centres.clamp(margin, sides - margin).round(), crop // 2
        matrices = (
            back @ _homographies(count, config.symmetry, random) @ there
            if config.segment.warp
            else back @ there
        )
        pairs = torch.stack([matrices, _TO_TOKENS @ matrices @ _TO_TOKENS.inverse()], 1).to(self.device)

        own, coarse = processes.own_rows(torch.arange(count)), [side // STRIDE for side in size]
        crops = []
        for row in own.tolist():
            (pixels, features, marks), (fine, to_tokens) = self._sources[places[row][0]], pairs[row]
            crops.append(
                [
                    warp_perspective(pixels, fine, size, padding="reflection", validate=False),
                    warp_perspective(
                        features.float(), to_tokens, coarse, padding="reflection", validate=False
                    )
                    if features.shape[1]
                    else pixels.new_zeros(1, 0, *coarse),
                    warp_perspective(marks, fine, size, mode="nearest", fill=NOT_MARKED, validate=False),
                ]
            )
        pixels, features, marks = map(torch.cat, zip(*crops, strict=True))
        shapes = [(DRAWS, pixels.shape[1], 1, 1), pixels.shape[1:], features.shape[1:]]
        draws, grain, noise = (
            torch.randn(count, *shape, generator=random)[own].to(self.device) for shape in shapes
        )
        pixels = recoloured(pixels, draws * _COLOUR[config.symmetry.color], grain)
        return [pixels, features + _FEATURE_NOISE * noise, marks]


class CropFeed:
    """`crops_at` gives a step's two sources. It is asked only once the steps before it have been taken."""

    def __init__(
        self, config: Config, device: torch.device, crops_at: Callable[[int], Sequence[Crops]]
    ) -> None:
        self.seed, self.device, self._crops_at = config.seed, device, crops_at
        self.batch_sizes = [config.training.labeled_batch_size, config.training.batch_size]

    def batches(self, steps: range) -> Iterator[list[Tensor]]:
        for step in steps:
            random, sources = generator(self.seed, Use.WINDOW, step), self._crops_at(step)
            pairs = zip(sources, self.batch_sizes, strict=True)
            yield [tensor for crops, count in pairs for tensor in crops.draw(count, random)]


def recoloured(pixels: Tensor, draws: Tensor, grain: Tensor) -> Tensor:
    """Of scaled pixels. The others are standard normal: `N x DRAWS x C x 1 x 1`, and one a pixel."""
    saturation, contrast, gain, light, tint, noise = draws.unbind(1)
    pixels = pixels + 0.35 * noise[:, :1].relu() * grain
    grey = pixels.mean(1, keepdim=True)
    pixels = grey + (pixels - grey) * (0.25 * saturation[:, :1]).exp()
    mean = pixels.mean((2, 3), keepdim=True)
    pixels = mean + (pixels - mean) * (0.25 * contrast[:, :1]).exp()
    return pixels * (0.2 * gain[:, :1]).exp() + 0.5 * light[:, :1] + 0.08 * tint


def _homographies(count: int, symmetry: Symmetry, random: torch.Generator) -> Tensor:
    """About the origin."""
    (turn, flip), normal = torch.rand(2, count, generator=random), torch.randn(4, count, generator=random)
    angle = _LEAN * normal[0] if symmetry.upright else 2 * math.pi * turn
    sign, zoom = torch.where((flip < 0.5) & symmetry.mirror, -1, 1), (_ZOOM * normal[1]).exp()
    cos, sin, zero = angle.cos() * zoom, angle.sin() * zoom, torch.zeros(count)
    entries = [cos * sign, -sin, zero, sin * sign, cos, zero, *(_TILT * normal[2:]), zero + 1]
    return torch.stack(entries, 1).view(count, 3, 3)
