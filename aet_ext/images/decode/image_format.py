"""What every image becomes, and how a picture of any size is fitted to it."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..._support import messages
from ..._support.errors import InputError

CENTRE = (0.5, 0.5)
MOST_CHANNELS = 64
LEVELS = 65535  # Of an image that is kept deep.
NEARLY_FILLS = 0.97  # Stretching by so little does less harm than a thin black line.
_LARGEST_SIDE = 4096  # Of a square with the most pixels that a model may take.


class BadImage(InputError):
    """One image cannot be used. The message is the reason; the caller knows the name."""


@dataclass(frozen=True)
class ValueRange:
    """The values, one a channel and in the images' own units, that become 0 and 1."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    fill: tuple[float, ...]  # Takes the place of NaN and of `no_data`.
    dtype: str  # Of the training images.
    no_data: float | None = None

    def __post_init__(self) -> None:
        if not len(self.low) == len(self.high) == len(self.fill):
            raise InputError("low, high and fill must each have one value a channel")
        if not all(map(math.isfinite, (*self.low, *self.high, *self.fill))):
            raise InputError("low, high and fill must be finite")
        if any(low >= high for low, high in zip(self.low, self.high, strict=True)):
            raise InputError(f"low must be below high in every channel, not {self.low} and {self.high}")

    @property
    def takes_eight_bits(self) -> bool:
        """Whether an 8-bit copy of a training image would look the same."""
        return not any(self.low) and set(self.high) in ({1}, {255}, {65535})


@dataclass(frozen=True)
class ImageFormat:
    """An image is scaled, with antialiasing, until it just covers a window of this size, then cut."""

    height: int
    width: int
    channels: int
    resize: bool = True  # False cuts the window without scaling.
    random_window: bool = False  # True lets a seed place the window, which rules out caching.
    bands: tuple[int, ...] = ()  # The channels to keep, counted from 1, of images that have `band_count`.
    band_count: int | None = None
    range: ValueRange | None = None  # With one, batches are float32 from 0 to 1. Without, they are uint8.
    whole: bool = False  # True scales it to fit inside the window instead, with black on two sides.
    background: int = 255  # The level of grey that shows through transparency.
    reader: str = ""  # A key of `decode.READERS`.

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 1 or self.height * self.width > _LARGEST_SIDE**2:
            raise InputError(
                f"{messages.option('size')} must be at least 1x1, and at most as many pixels as "
                f"{_LARGEST_SIDE}x{_LARGEST_SIDE}, not {self.height}x{self.width}"
            )
        if not 1 <= self.channels <= MOST_CHANNELS:
            raise InputError(
                f"images must have 1 to {MOST_CHANNELS} channels, not {self.channels}: "
                f"choose some with {messages.option('channels')}"
            )
        if self.bands and len(self.bands) != self.channels:
            raise InputError(
                f"{messages.option('channels')} names {len(self.bands)} channels, not {self.channels}"
            )
        if stray := [band for band in self.bands if not 1 <= band <= self.given_channels]:
            raise InputError(
                f"{messages.option('channels')} names {stray[0]}, but the images' channels "
                f"are counted from 1 to {self.given_channels}"
            )
        if self.range and len(self.range.low) != self.channels:
            raise InputError(f"the range has {len(self.range.low)} values for {self.channels} channels")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def given_channels(self) -> int:
        """How many channels an image has before any are chosen."""
        return self.band_count or self.channels

    @property
    def stored_type(self) -> np.dtype:
        return np.dtype(np.uint16 if self.range else np.uint8)

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.shape) * self.stored_type.itemsize


def check_fit(height: int, width: int, channels: int, format: ImageFormat) -> None:
    """Grey and colour convert into each other; any other channels are data, and convert to nothing."""
    if channels != format.given_channels and {channels, format.given_channels} != {1, 3}:
        noun = "channel" if channels == 1 else "channels"
        raise BadImage(f"has {channels} {noun} where {format.given_channels} are expected")
    if not format.resize and (height < format.height or width < format.width):
        raise BadImage(f"is {height}x{width}, smaller than the {format.height}x{format.width} window")


def fit_picture(picture: Image.Image, format: ImageFormat, place: tuple[float, float]) -> np.ndarray:
    """An L or RGB image to uint8 C x H x W. `place` is (x, y) in [0, 1)."""
    window = _window(picture, format, place)
    mode = "L" if format.channels == 1 else "RGB"
    pixels = np.frombuffer((window if window.mode == mode else window.convert(mode)).tobytes(), np.uint8)
    return pixels.reshape(format.height, format.width, -1).transpose(2, 0, 1)


def fit_planes(planes: np.ndarray, format: ImageFormat, place: tuple[float, float]) -> np.ndarray:
    """uint8 or float32 C x H x W, to the format's shape."""
    if planes.shape == format.shape:
        return planes
    if len(planes) == 3 and planes.dtype == np.uint8:
        return fit_picture(Image.fromarray(planes.transpose(1, 2, 0)), format, place)
    windows = [np.asarray(_window(Image.fromarray(plane), format, place)) for plane in planes]
    return np.broadcast_to(np.stack(windows), format.shape)


def size_inside(size: tuple[int, int], window: tuple[int, int]) -> tuple[int, int]:
    """What an image of `size` is scaled to, so that all of it lies in `window`."""
    scale = min(window[0] / size[0], window[1] / size[1])
    first, second = (
        limit if side * scale >= NEARLY_FILLS * limit else max(1, round(side * scale))
        for side, limit in zip(size, window, strict=True)
    )
    return first, second


def _window(image: Image.Image, format: ImageFormat, place: tuple[float, float]) -> Image.Image:
    size = (format.width, format.height)
    if image.size == size:
        return image
    if format.whole and format.resize:
        inner = image.resize(size_inside(image.size, size), Image.Resampling.BILINEAR)
        left, top = (inner.width - format.width + 1) // 2, (inner.height - format.height + 1) // 2
        return inner.crop((left, top, left + format.width, top + format.height))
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
