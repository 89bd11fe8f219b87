"""`Segmenter`: the one way from a scene of any size to its mask."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...config.schema import Config, SegmentSettings
from ...export.mask_folder import Band
from ...features.base import finite
from ...features.canvas import Canvas, Readable, Scaling, shrunk
from ...features.dense import DenseFeatures
from ...images.windows import NOT_MARKED, Window
from ...models.unet import CELL, STRIDE, enlarged
from ...transforms.units import Units
from .patches import Patch

_HALO = 96  # Beyond it, a pixel has next to no say.
_BLOCK_VALUES = 8 * 1024**2  # A block's area, times its channels or classes.


class Segmenter(nn.Module):
    """`head` is the quick classifier or the network.

    Called on `N x C x H x W` images of any size, in their files' units, it gives `N x K x H x W`
    probabilities, with a channel for each of `classes`.
    """

    numbers: Tensor

    def __init__(
        self, config: Config, classes: tuple[str, ...], dense: DenseFeatures | None, head: nn.Module
    ):
        super().__init__()
        self.config, self.classes, self.dense, self.head = config, classes, dense, head
        self.settings, self.scaling = settings_of(config), scaling_of(config)
        self.register_buffer("numbers", torch.tensor(self.settings.learned))
        self.eval()

    def canvas(self, scene: Readable) -> Canvas:
        return Canvas(scene, self.settings.shrink, self.scaling)

    def blocks(self, canvas: Canvas) -> list[Window]:
        """Parts of the scene that can each be answered in bounded memory, row by row."""
        depth, shrink = max(self.config.images.channels, len(self.numbers)), self.settings.shrink
        side = max(256, min(1024 // shrink, int((_BLOCK_VALUES / depth) ** 0.5))) // CELL * CELL * shrink
        return list(canvas.whole.split(side, side))

    @torch.no_grad()
    def answer(self, canvas: Canvas, part: Window) -> Band:
        """For a window of the scene's own pixels."""
        shrink, device = canvas.shrink, self.numbers.device
        window = canvas.covering(part).grown(_HALO).clipped(canvas.window)
        pixels = canvas.scaled(canvas.read(window)[0].to(device))
        logits = self.head(pixels[None], self._features(canvas, window)[None])
        near = canvas.covering(part).grown(1).clipped(window)
        logits = enlarged(logits[..., *near.within(window).slices], shrink)
        classes, confidence, outlines = self._decided(logits[0, :, *part.within(near.scaled(shrink)).slices])
        mask = self.numbers.byte()[classes].cpu().numpy()
        if (has_data := canvas.scene.read(part)[1]) is not None:
            mask[~has_data] = NOT_MARKED
        return Band(mask, _as_bytes(confidence), None if outlines is None else _as_bytes(outlines))

    def bands(self, scene: Readable) -> Iterator[Band]:
        canvas, row = self.canvas(scene), []
        for block in self.blocks(canvas):
            row.append(self.answer(canvas, block))
            if block.right == scene.width:
                classes, confidence, edges = zip(*row, strict=True)
                yield Band(
                    np.hstack(classes), np.hstack(confidence), None if edges[0] is None else np.hstack(edges)
                )
                row = []

    @torch.no_grad()
    def guess(self, patch: Patch) -> tuple[Tensor, Tensor]:
        """For a patch alone: planes like its marks, and the confidence."""
        device, planes = self.numbers.device, torch.full_like(patch.marks, NOT_MARKED)
        logits = self.head(patch.pixels[None].to(device), patch.features[None].to(device).float())
        classes, confidence, outlines = self._decided(logits[0])
        planes[0] = classes.cpu()
        if outlines is not None:
            planes[1] = outlines.cpu() > 0.5
        return planes.masked_fill(~patch.has_data, NOT_MARKED), confidence.cpu()

    def forward(self, images: Tensor) -> Tensor:
        unit, shrink = Units(self.config.images.format()).convert(images), self.settings.shrink
        unit = unit.float() if unit.is_floating_point() else unit / 255
        (height, width), side = unit.shape[2:], CELL * shrink
        # By floor division, since ONNX's remainder of a negative number is not Python's.
        down, across = ((length + side - 1) // side * side - length for length in (height, width))
        pixels = shrunk(unit, (0, across, 0, down), shrink)
        rows, columns = ((length + shrink - 1 - shrink // 2) // shrink for length in (height, width))
        level, contrast = self.scaling.of(pixels[:, :, :rows, :columns].flatten(2))
        features = pixels[:, :0]
        if self.dense:
            canvases = (self.canvas(_Held(image.numpy(force=True))) for image in unit)
            features = torch.stack([self._features(canvas, canvas.window) for canvas in canvases])
        logits = enlarged(self.head((pixels - level) / contrast, features)[:, : len(self.numbers)], shrink)
        shares = logits[:, :, :height, :width].softmax(1)
        if len(self.numbers) == len(self.classes):
            return shares
        spread = (self.numbers == torch.arange(len(self.classes), device=shares.device)[:, None]).float()
        return nn.functional.conv2d(shares, spread[..., None, None])

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """As calling it, with no gradient."""
        return self(images)

    def _features(self, canvas: Canvas, window: Window) -> Tensor:
        if self.dense:
            return self.dense.of_window(canvas, window)
        return torch.zeros(0, window.height // STRIDE, window.width // STRIDE, device=self.numbers.device)

    def _decided(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        count = len(self.numbers)
        confidence, classes = logits[:count].contiguous().softmax(0).max(0)
        return (
            classes,
            finite(confidence, "answers"),
            logits[count].sigmoid() if len(logits) > count else None,
        )


@dataclass(frozen=True)
class _Held:
    pixels: np.ndarray

    @property
    def height(self) -> int:
        return self.pixels.shape[1]

    @property
    def width(self) -> int:
        return self.pixels.shape[2]

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        return self.pixels[:, *window.slices], None


def settings_of(config: Config) -> SegmentSettings:
    assert config.segment is not None
    return config.segment


def scaling_of(config: Config) -> Scaling:
    mean, std = (tuple(config.preprocessing[key]) for key in ("mean", "std"))
    return Scaling(mean, std, settings_of(config).own_contrast)


def is_oriented(config: Config) -> bool:
    return config.symmetry.upright or not config.symmetry.mirror


def _as_bytes(shares: Tensor) -> np.ndarray:
    return (255 * shares).round().byte().cpu().numpy()
