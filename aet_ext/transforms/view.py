"""From a batch of images to a strongly changed view of each."""

import math

import torch
from torch import Tensor, nn

from ..ops import warp_perspective
from ._geometry import constant, multiply
from .discrete import Flip, QuarterTurn
from .preprocessing import Preprocessing, or_default

_WIDEST = 4 / 3
# Luma and the two chroma axes of NTSC. A turn about the first changes hue alone.
_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))
_FROM_YIQ = tuple(map(tuple, torch.tensor(_TO_YIQ, dtype=torch.float64, device="cpu").inverse().tolist()))


class ViewSampler(nn.Module):
    """Stretches a random window over the frame, mirrors, turns, recolours, normalises and blanks a patch.

    Args:
        preprocessing: Its size, crop, flip and statistics apply. The window takes the place of its padding.
        smallest_area: The window's least area, as a fraction of the largest one with the frame's shape.
        color_strength: As in SimCLR. Brightness, contrast and saturation change by up to 0.8 times it, and
            hue by a quarter as much.
        gray_share: The share of views that lose their colour.
        cutout: The patch's largest side, as a fraction of the view's.
        antialias: Average over each pixel's footprint where a view shrinks its window, as it does with
            a crop smaller than the images or a turn of an oblong frame.
        scale: The views' sides, as a fraction of the frame's. Smaller views are quicker to train on.

    Example:
        >>> sampler = ViewSampler(Preprocessing(crop=(24, 24)), antialias=True)
        >>> sampler(torch.randint(256, (8, 3, 64, 64), dtype=torch.uint8)).shape
        torch.Size([8, 3, 24, 24])
    """

    def __init__(
        self,
        preprocessing: Preprocessing | None = None,
        *,
        smallest_area: float = 0.3,
        color_strength: float = 0.5,
        gray_share: float = 0.1,
        cutout: float = 0.0,
        antialias: bool = False,
        scale: float = 1.0,
    ) -> None:
        super().__init__()
        for name, value in (("smallest_area", smallest_area), ("a view's scale", scale)):
            if not 0 < value <= 1:
                raise ValueError(f"{name} must be above 0 and at most 1, got {value}")
        for name, value, most in (
            ("color_strength", color_strength, 1.25),
            ("gray_share", gray_share, 1),
            ("cutout", cutout, 1),
        ):
            if not 0 <= value <= most:
                raise ValueError(f"{name} must be from 0 to {most}, got {value}")
        self.preprocessing = or_default(preprocessing)
        self.smallest_area, self.cutout, self.antialias = smallest_area, cutout, antialias
        self.color_strength, self.gray_share, self.scale = color_strength, gray_share, scale

    def forward(
        self,
        images: Tensor,
        generator: torch.Generator | None = None,
        *,
        turns: Tensor | None = None,
        mirrored: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Normalised, channels-last views of uint8 images, or of float ones in [0, 1].

        Args:
            turns: How many quarters to turn each view, as `QuarterTurn` does. None is turned by default.
            mirrored: Which views are mirrored before that. By default half are, if the preprocessing flips.
        """
        views = self._finish(self._stretch(images, generator, turns, mirrored), generator, dtype)
        return views.masked_fill_(draw_patches(views, self.cutout, generator), 0) if self.cutout else views

    def _stretch(
        self, images: Tensor, generator: torch.Generator | None, turns: Tensor | None, mirrored: Tensor | None
    ) -> Tensor:
        images = self.preprocessing._fit(images)
        matrices, frame = self._frame(images, generator, turns, mirrored)
        return warp_perspective(
            images, matrices, frame, padding="border", validate=False, antialias=self.antialias
        )

    def _frame(
        self, images: Tensor, generator: torch.Generator | None, turns: Tensor | None, mirrored: Tensor | None
    ) -> tuple[Tensor, tuple[int, int]]:
        """The matrices that take each image to its view, and the views' size."""
        count, device = len(images), images.device
        for name, values in (("turns", turns), ("mirrored", mirrored)):
            if values is not None and (values.shape != (count,) or values.is_floating_point()):
                raise ValueError(
                    f"{name} must be {count} integers, one an image, got {values.dtype} {tuple(values.shape)}"
                )
        source = images.shape[2], images.shape[3]
        frame = self._size(source)
        shape = (frame[1] / frame[0]) / (source[1] / source[0])
        windows = draw_windows(count, self.smallest_area, device, generator, shape)
        matrices = stretching(windows, source, frame)
        if mirrored is None:
            mirrored = self._draw_mirrored(count, device, generator)
        matrices = multiply(Flip().to_matrices(mirrored[:, None] != 0, frame), matrices)
        if turns is not None:
            matrices = multiply(QuarterTurn().to_matrices(turns[:, None] % 4, frame), matrices)
        return matrices, frame

    def _size(self, source: tuple[int, int]) -> tuple[int, int]:
        height, width = self.preprocessing._window(source)
        return math.ceil(self.scale * height), math.ceil(self.scale * width)

    def _finish(self, views: Tensor, generator: torch.Generator | None, dtype: torch.dtype) -> Tensor:
        views = jitter(views, self.color_strength, self.gray_share, generator)
        return self.preprocessing._normalise(views, dtype)

    def _draw_mirrored(
        self, count: int, device: torch.device, generator: torch.Generator | None = None
    ) -> Tensor:
        return torch.randint(1 + self.preprocessing.flip, (count,), device=device, generator=generator)


def draw_windows(
    count: int,
    smallest_area: float,
    device: torch.device,
    generator: torch.Generator | None,
    shape: float = 1.0,
) -> Tensor:
    """Rows of left, top, width and height, as fractions of the image. `shape` is the usual width / height."""
    uniform = torch.rand(count, 4, device=device, generator=generator, dtype=torch.float32)
    area = smallest_area + (1 - smallest_area) * uniform[:, 0]
    # A window too wide or tall for the image keeps its area and gives up some of its shape.
    aspect = (_WIDEST ** (2 * uniform[:, 1] - 1)).clamp(area, 1 / area)
    sides = torch.stack([area * aspect, area / aspect], 1).sqrt()
    sides = sides * constant((min(1.0, shape), min(1.0, 1 / shape)), device)
    return torch.cat([uniform[:, 2:] * (1 - sides), sides], 1)


def stretching(windows: Tensor, source: tuple[int, int], frame: tuple[int, int]) -> Tensor:
    """Matrices that take each window of an image of the size `source` onto the whole `frame`."""
    corner, sides = (windows * constant(source[::-1] * 2, windows.device)).chunk(2, dim=1)
    zoom = constant(frame[::-1], windows.device) / sides
    matrices = torch.diag_embed(torch.nn.functional.pad(zoom, (0, 1), value=1.0))
    matrices[:, :2, 2] = (0.5 - corner) * zoom - 0.5
    return matrices


def draw_patches(images: Tensor, largest: float, generator: torch.Generator | None) -> Tensor:
    """An `N x 1 x H x W` mask of one patch an image, with sides of up to `largest` of the image's."""
    reach, *centre = torch.rand(3, len(images), 1, device=images.device, generator=generator)
    rows, columns = (
        ((torch.arange(side, device=images.device) + 0.5) / side - middle).abs() < largest / 2 * reach
        for side, middle in zip(images.shape[2:], centre, strict=True)
    )
    return rows[:, None, :, None] & columns[:, None, None, :]


def jitter(images: Tensor, strength: float, gray_share: float, generator: torch.Generator | None) -> Tensor:
    """SimCLR's: four images in five change by up to 0.8 x `strength`, and a quarter of that in hue."""
    uniform = torch.rand(6, len(images), device=images.device, generator=generator, dtype=torch.float32)
    change = 0.8 * strength * (2 * uniform[:4] - 1) * (uniform[4] < 0.8)
    brightness, contrast, saturation = 1 + change[:3]
    return recolour(images, brightness, contrast, saturation * (uniform[5] >= gray_share), change[3] / 4)


def recolour(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, hue: Tensor) -> Tensor:
    """uint8 images, or float ones in [0, 1], to float32 ones in [0, 1]. `hue` is in turns.

    It is one affine map an image, so unlike torchvision it clips once, at the end. Without three channels,
    saturation and hue do not apply.
    """
    channels, device = images.shape[1], images.device
    pixels = images.flatten(2).float()
    if channels == 3:
        cosine, sine = saturation * (2 * math.pi * hue).cos(), saturation * (2 * math.pi * hue).sin()
        one, zero = torch.ones_like(hue), torch.zeros_like(hue)
        turn = torch.stack([one, zero, zero, zero, cosine, sine, zero, -sine, cosine], 1).view(-1, 3, 3)
        to_yiq = constant(_TO_YIQ, device)
        mix = multiply(multiply(constant(_FROM_YIQ, device), turn), to_yiq)
        grey = (pixels.mean(2) * to_yiq[0]).sum(1)
    else:
        mix, grey = torch.eye(channels, device=device, dtype=torch.float32), pixels.mean((1, 2))
    white = 255 if images.dtype == torch.uint8 else 1
    gain, offset = (
        brightness[:, None, None] / white * part[:, None, None] for part in (contrast, (1 - contrast) * grey)
    )
    with torch.autocast(device.type, enabled=False):
        return torch.baddbmm(offset, gain * mix, pixels).clamp_(0, 1).view(images.shape)
