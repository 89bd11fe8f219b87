"""What every image becomes, and how a picture of any size is fitted to it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..._support.errors import InputError

CENTRE = (0.5, 0.5)


class BadImage(InputError):
    """One image cannot be used. The message is the reason; the caller knows the name."""


@dataclass(frozen=True)
class ImageFormat:
    """An image is scaled, with antialiasing, until it just covers a window of this size, then cut."""

    height: int
    width: int
    channels: int
    resize: bool = True  # False cuts the window without scaling.
    random_window: bool = False  # True lets a seed place the window, which rules out caching.

    def __post_init__(self) -> None:
        if self.height < 1 or self.width < 1:
            raise InputError(f"the image size must be at least 1x1, not {self.height}x{self.width}")
        if not 1 <= self.channels <= 4:
            raise InputError(f"images must have 1 to 4 channels, not {self.channels}")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width


def check_fit(height: int, width: int, channels: int, format: ImageFormat) -> None:
    """Grey and colour convert into each other; two or four channels are data, and convert to nothing."""
    if channels != format.channels and {channels, format.channels} != {1, 3}:
        raise BadImage(f"has {channels} channel{'s' * (channels > 1)} where {format.channels} are expected")
    if not format.resize and (height < format.height or width < format.width):
        raise BadImage(f"is {height}x{width}, smaller than the {format.height}x{format.width} window")


def fit(picture: Image.Image | np.ndarray, format: ImageFormat, place: tuple[float, float]) -> np.ndarray:
    """An L or RGB image, or uint8 H x W x C, to C x H x W. `place` is (x, y) in [0, 1)."""
    if isinstance(picture, np.ndarray):
        height, width, channels = picture.shape
        check_fit(height, width, channels, format)
        if channels != 3:
            planes = (Image.fromarray(picture[..., channel]) for channel in range(channels))
            stack = np.stack([np.asarray(_window(plane, format, place)) for plane in planes])
            return np.broadcast_to(stack, format.shape)
        picture = Image.fromarray(picture)
    check_fit(picture.height, picture.width, 1 if picture.mode == "L" else 3, format)
    window = _window(picture, format, place)
    mode = "L" if format.channels == 1 else "RGB"
    pixels = np.asarray(window if window.mode == mode else window.convert(mode))
    return pixels.reshape(format.height, format.width, -1).transpose(2, 0, 1)


def _window(image: Image.Image, format: ImageFormat, place: tuple[float, float]) -> Image.Image:
    size = (format.width, format.height)
    if image.size == size:
        return image
    scale = max(format.width / image.width, format.height / image.height) if format.resize else 1.0
    width, height = round(image.width * scale), round(image.height * scale)
    left = int(place[0] * (width - format.width + 1) - 1e-9)  # An odd margin's spare pixel goes last.
    top = int(place[1] * (height - format.height + 1) - 1e-9)
    right, bottom = left + format.width, top + format.height
    if (width, height) == image.size:
        return image.crop((left, top, right, bottom))
    box = (
        left * image.width / width,
        top * image.height / height,
        right * image.width / width,
        bottom * image.height / height,
    )
    return image.resize(size, Image.Resampling.BILINEAR, box)
