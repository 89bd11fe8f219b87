"""An image's values as they were stored, and how they become a network's 8 or 16 bits."""

import enum
from dataclasses import dataclass, replace

import numpy as np

from .image_format import BadImage, ImageFormat, ValueRange

OVERSHOOT = 0.1  # Interpolation leaves a few values this far past black or white.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Remark(enum.IntFlag):
    """What happened to an image that its owner should be told."""

    NONE = 0
    GREYED = enum.auto()
    FILLED = enum.auto()
    NEARLY_BLACK = enum.auto()
    CLIPPED = enum.auto()
    OTHER_UNITS = enum.auto()
    FADED = enum.auto()
    ALPHA_IS_DATA = enum.auto()
    PAGES_LEFT_OUT = enum.auto()
    VANISHED = enum.auto()


@dataclass(frozen=True, eq=False)
class Samples:
    values: np.ndarray  # C x H x W, upright.
    alpha: bool = False  # Whether the last channel is declared as transparency.
    premultiplied: bool = False
    no_data: float | None = None
    white: float | None = None  # Where the file declares one that is not its type's.
    bounded: bool = False  # Whether it is an everyday picture, so that a value past white is a mistake.
    profile: bytes | None = None  # Of its colours, if that has yet to be applied.
    remarks: Remark = Remark.NONE

    @property
    def brightest(self) -> float:
        return self.white or nominal_white(self.values.dtype)

    def rarely_opaque(self) -> bool:
        return bool((self.values[-1] >= self.brightest).mean() < 0.01)

    def without_alpha(self) -> tuple["Samples", np.ndarray | None]:
        """The other channels, and any opacity from 0 to 1."""
        if not self.alpha:
            return self, None
        remarks = self.remarks | (Remark.FADED if self.rarely_opaque() else Remark.NONE)
        opacity = self.values[-1:].astype(np.float32) / self.brightest
        return replace(self, values=self.values[:-1], alpha=False, remarks=remarks), opacity

    def missing(self, no_data: float | None = None) -> np.ndarray:
        """Where there is no measurement. `no_data` counts as well as the declared value."""
        is_float = self.values.dtype.kind == "f"
        missing = ~np.isfinite(self.values) if is_float else np.zeros(self.values.shape, bool)
        for value in {self.no_data, no_data} - {None}:
            assert value is not None
            # The type's extreme, which files write to six digits or to 17.
            if is_float and abs(value) > 1e30:
                missing |= self.values * np.sign(value) > np.float64(abs(value) * (1 - 1e-5))
            else:
                with np.errstate(over="ignore"):
                    missing |= self.values == value
        return missing


def nominal_white(dtype: np.dtype) -> float:
    if dtype.kind not in "iu":
        return 1.0
    # Nothing fills 32 or 64 bits: they are what NumPy makes of a list of bytes.
    return float(np.iinfo(dtype).max) if dtype.itemsize <= 2 else 255.0


def choose_channels(samples: Samples, format: ImageFormat) -> tuple[Samples, np.ndarray | None]:
    """The format's channels, and any opacity from 0 to 1. Grey may stay one channel, and colour three."""
    if alpha_is_data(samples, format):
        samples = replace(samples, alpha=False, remarks=samples.remarks | Remark.ALPHA_IS_DATA)
    samples, opacity = samples.without_alpha()
    values, remarks = samples.values, samples.remarks
    if len(values) == 3 and format.given_channels == 1:
        remarks |= Remark.GREYED
        if format.range:
            measured = np.where(samples.missing(format.range.no_data), np.nan, values)
            grey = np.tensordot(_LUMA, measured, 1)[None]
            values = grey.round().astype(np.uint8) if values.dtype == np.uint8 else grey
    elif format.bands and len(values) > 1:
        values = values[[band - 1 for band in format.bands]]
    return replace(samples, values=values, remarks=remarks), opacity


def alpha_is_data(samples: Samples, format: ImageFormat) -> bool:
    return samples.alpha and len(samples.values) == format.given_channels


def to_levels(samples: Samples, format: ImageFormat) -> tuple[np.ndarray, Remark]:
    """C x H x W on the background: float32 from 0 to 1 for a format with a range, else uint8."""
    samples, opacity = choose_channels(samples, format)
    if format.range:
        planes, remarks = _in_range(samples, format.range)
    elif samples.values.dtype == np.uint8:
        planes, remarks = samples.values, Remark.NONE
    else:
        planes, remarks = _as_viewed(samples)
    return laid_over(planes, opacity, samples.premultiplied, format.background), samples.remarks | remarks


def laid_over(
    planes: np.ndarray, opacity: np.ndarray | None, premultiplied: bool, grey: int = 255
) -> np.ndarray:
    if opacity is None:
        return planes
    white = 255 if planes.dtype == np.uint8 else 1
    blend = ((planes if premultiplied else planes * opacity) + grey * white / 255 * (1 - opacity)).clip(
        0, white
    )
    return np.rint(blend).astype(np.uint8) if white == 255 else blend


def _in_range(samples: Samples, range: ValueRange) -> tuple[np.ndarray, Remark]:
    values = samples.values
    if values.dtype == np.uint8:
        return values / np.float32(255), Remark.NONE if range.takes_eight_bits else Remark.OTHER_UNITS
    exact = np.result_type(values.dtype, np.float32)
    low, high, fill = (np.array(each, exact)[:, None, None] for each in (range.low, range.high, range.fill))
    remarks, missing = Remark.NONE, samples.missing(range.no_data)
    if values.dtype.kind == "f" and min(range.high) > 16 and values.min() >= 0 and 0 < values.max() <= 1:
        remarks |= Remark.OTHER_UNITS
    if missing.any():
        values, remarks = np.where(missing, fill, values), remarks | Remark.FILLED
    clipped = values.clip(low, high)
    if 2 * np.count_nonzero(clipped != values) > clipped.size:
        remarks |= Remark.CLIPPED
    return ((clipped - low) / (high - low)).astype(np.float32, copy=False), remarks


def _as_viewed(samples: Samples) -> tuple[np.ndarray, Remark]:
    values, white, remarks = samples.values, samples.brightest, Remark.NONE
    if (missing := samples.missing()).any():
        values, remarks = np.where(missing, 0, values), Remark.FILLED
    low, high = float(values.min()), float(values.max())
    if low < -OVERSHOOT * white or high > (1 + OVERSHOOT) * white:
        if samples.bounded:
            raise BadImage(f"holds {low:.4g} to {high:.4g}, where {values.dtype} means 0 to {white:g}")
        remarks |= Remark.CLIPPED
    if 0 < high <= white / 15 and not samples.bounded:
        remarks |= Remark.NEARLY_BLACK
    return np.rint(values.clip(0, white).astype(np.float32) * (255 / white)).astype(np.uint8), remarks
