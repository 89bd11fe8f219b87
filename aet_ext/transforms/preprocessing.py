"""How images become a network's input, at random for training and the same each time for use."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images.decode.image_format import size_inside
from ..ops.views import sample_crops
from ._geometry import constant
from .units import Units

_CIFAR_MEAN, _CIFAR_STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
# Bicubic resizing overshoots [0, 1] a little. Images in [0, 255], or normalised already, do by far more.
_RANGE_SLACK = 0.3


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resizing, cropping, flipping and normalisation. The defaults are the paper's for CIFAR-10.

    Attributes:
        size: `(height, width)`. Other images are scaled to cover it and cut to it. `None` takes any size.
        whole: Scale them to fit inside `size` instead, with black on two sides, so that no edge is lost.
        crop: What the network sees of that: a random window in training, the central one otherwise.
        padding: How many black pixels a random window may take in on each side.
        flip: Whether training mirrors half of the images.
        mean: One value a channel, on the [0, 1] scale. `None` is CIFAR-10's for three channels, else 0.5.
        std: The standard deviations, on that scale. `None` is CIFAR-10's for three channels, else 0.25.
        units: Set by `aet_ext.load` for a run with chosen channels or deep images. The model then takes
            images with all their channels, in the type and units that it was trained on.

    Example:
        >>> preprocessing = Preprocessing(size=(32, 32), crop=(28, 28))
        >>> preprocessing.prepare(torch.rand(4, 3, 48, 64)).shape
        torch.Size([4, 3, 28, 28])
    """

    size: tuple[int, int] | None = None
    whole: bool = False
    crop: tuple[int, int] | None = None
    padding: int = 4
    flip: bool = True
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    units: Units | None = None

    def __post_init__(self) -> None:
        for name in ("size", "crop", "mean", "std"):
            if isinstance(value := getattr(self, name), list):
                object.__setattr__(self, name, tuple(value))
            elif value is not None and not isinstance(value, tuple):
                raise TypeError(f"{name} must be a tuple or None, got {value!r}")
        for name, sides in (("size", self.size), ("crop", self.crop)):
            if sides is not None and (len(sides) != 2 or min(sides) < 1):
                raise ValueError(f"{name} must be a positive (height, width), got {sides}")
        if self.padding < 0:
            raise ValueError(f"padding cannot be negative, got {self.padding}")
        if not all(map(math.isfinite, (*(self.mean or ()), *(self.std or ())))):
            raise ValueError(f"mean and std must be finite, got {self.mean} and {self.std}")
        if self.std is not None and min(self.std) <= 0:
            raise ValueError(f"std must be positive, got {self.std}")
        if self.size is not None:
            self._window(self.size)

    def prepare(self, images: Tensor, *, dtype: torch.dtype = torch.float32) -> Tensor:
        """The normalised central crop. Plain torch, so that it can be differentiated and exported.

        Args:
            images: `N x C x H x W`, uint8 or float in [0, 1].
            dtype: The type of the result's pixels.
        """
        images = self._fit(images)
        return self._normalise(_centre(images, self._window(_size(images))), dtype)

    def augment(
        self, images: Tensor, generator: torch.Generator | None = None, *, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """A normalised random crop, flipped at random. `prepare` explains `images` and `dtype`.

        Args:
            generator: The source of randomness, on the images' device. By default, torch's own.
        """
        images = self._fit(images)
        crops, window = self._draw_crops(images, generator)
        mean, std = self._statistics(images)
        return sample_crops(images, crops, window, mean=mean, std=std, dtype=dtype, channels_last=True)

    def _fit(self, images: Tensor) -> Tensor:
        if self.units is not None and isinstance(images, Tensor):
            images = self.units.convert(images)
        _check_images(images)
        height, width = _size(images)
        if self.size is None or (height, width) == self.size:
            return images
        scaled = self._scaled((height, width))
        images = F.interpolate(_as_float(images), scaled, mode="bilinear", antialias=True)
        if not self.whole:
            return _centre(images, self.size)
        rows, columns = self.size[0] - scaled[0], self.size[1] - scaled[1]
        return F.pad(images, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))

    def _scaled(self, size: tuple[int, int]) -> tuple[int, int]:
        """What images of `size` are scaled to, before they are cut or padded."""
        if self.size is None:
            return size
        if self.whole:
            return size_inside(size, self.size)
        factor = max(self.size[0] / size[0], self.size[1] / size[1])
        return max(self.size[0], round(size[0] * factor)), max(self.size[1], round(size[1] * factor))

    def _to_view(self, size: tuple[int, int]) -> tuple[list[list[float]], tuple[int, int]]:
        """The matrix from the pixels of images of `size` to those that `prepare` returns, and their size."""
        covering, fitted = self._scaled(size), self.size or size
        window = self._window(fitted)
        (tall, top), (wide, left) = (
            (scaled / side, (scaled / side - 1) / 2 - math.trunc((scaled - cut) / 2) - (cut - seen) // 2)
            for side, scaled, cut, seen in zip(size, covering, fitted, window, strict=True)
        )
        return [[wide, 0, left], [0, tall, top], [0, 0, 1]], window

    def _window(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.crop is not None and (self.crop[0] > size[0] or self.crop[1] > size[1]):
            raise ValueError(f"a crop of {self.crop} does not fit in images of {size}")
        return self.crop or size

    def _draw_crops(
        self, images: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, tuple[int, int]]:
        """Rows of (left, top, flip), and the window's size."""
        height, width = _size(images)
        window = self._window((height, width))
        slack = 2 * self.padding + 1
        choices = (width - window[1] + slack, height - window[0] + slack, 1 + self.flip)
        uniform = torch.rand(len(images), 3, device=images.device, generator=generator, dtype=torch.float32)
        first = constant((self.padding, self.padding, 0), images.device, torch.int32)
        return (uniform * constant(choices, images.device)).int() - first, window

    def _statistics(self, images: Tensor) -> tuple[Tensor, Tensor]:
        channels = int(images.shape[1])
        mean = self.mean or (_CIFAR_MEAN if channels == 3 else (0.5,) * channels)
        std = self.std or (_CIFAR_STD if channels == 3 else (0.25,) * channels)
        if len(mean) != channels or len(std) != channels:
            raise ValueError(
                f"expected N x C x H x W images with one channel for each of mean={mean} and std={std}, "
                f"got {tuple(images.shape)}"
            )
        return constant(mean, images.device), constant(std, images.device)

    def _normalise(self, images: Tensor, dtype: torch.dtype) -> Tensor:
        mean, std = self._statistics(images)
        normalised = (_as_float(images) - mean[:, None, None]) / std[:, None, None]
        return normalised.to(dtype).contiguous(memory_format=torch.channels_last)


def or_default(preprocessing: Preprocessing | None) -> Preprocessing:
    if not isinstance(preprocessing, Preprocessing | None):
        raise TypeError(f"preprocessing must be a Preprocessing or None, got {preprocessing!r}")
    return preprocessing or Preprocessing()


def _size(images: Tensor) -> tuple[int, int]:
    return images.shape[2], images.shape[3]


def _as_float(images: Tensor) -> Tensor:
    if images.dtype == torch.uint8:
        return images.float() / 255
    return images.to(torch.promote_types(images.dtype, torch.float32))


def _centre(images: Tensor, size: tuple[int, int]) -> Tensor:
    top, left = (images.shape[2] - size[0]) // 2, (images.shape[3] - size[1]) // 2
    return images[:, :, top : top + size[0], left : left + size[1]]


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"expected a tensor of N x C x H x W images, got {type(images).__name__}")
    if images.ndim != 4:
        raise ValueError(f"expected N x C x H x W images, got {tuple(images.shape)}")
    if images.shape[3] <= 4 < images.shape[1] and images.shape[2] > 4:
        raise ValueError(
            f"expected N x C x H x W images, got {tuple(images.shape)}, which looks like N x H x W x C; "
            "use images.permute(0, 3, 1, 2)"
        )
    if images.dtype == torch.uint8:
        return
    if not images.is_floating_point():
        raise TypeError(f"expected uint8 images, or float ones in [0, 1], got {images.dtype}")
    # Looking at values elsewhere would make every step wait for the device.
    if images.device.type == "cpu" and not torch.compiler.is_compiling() and images.numel():
        low, high = (float(value) for value in torch.aminmax(images.detach()))
        if not (low >= -_RANGE_SLACK and high <= 1 + _RANGE_SLACK):
            raise ValueError(
                f"expected float images in [0, 1], not yet normalised, got values in [{low:.4g}, {high:.4g}]"
            )
