"""Samples deeper than 8 bits, brought down to 8."""

import numpy as np

from .image_format import BadImage

OVERSHOOT = 0.1  # Interpolation leaves a few values this far past black or white.


def stretch(samples: np.ndarray) -> np.ndarray:
    """One image's lowest value becomes 0 and its highest 255, over all its channels together.

    A type's own range is no guide: a 12-bit camera's 16-bit files would come out black.
    """
    if samples.dtype == np.uint8:
        return samples
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite([low, high]).all():
        raise BadImage("holds NaN or infinite values")
    if low == high:  # Nothing to stretch, so the nominal range says which shade it is.
        low, high = min(low, 0.0), max(high, nominal_white(samples.dtype))
    scaled = samples.astype(np.result_type(samples.dtype, np.float32))
    scaled -= low
    scaled /= high - low
    scaled *= 255
    return np.rint(scaled, out=scaled).astype(np.uint8)


def scale(samples: np.ndarray, white: float) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite([low, high]).all():
        raise BadImage("holds NaN or infinite values")
    if low < -OVERSHOOT * white or high > (1 + OVERSHOOT) * white:
        raise BadImage(f"holds {low:.4g} to {high:.4g}, where {samples.dtype} means 0 to {white:g}")
    return np.rint(samples.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def nominal_white(dtype: np.dtype) -> float:
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def over_white(samples: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """H x W x C of any depth, alpha last, to uint8 H x W x (C - 1) on a white background."""
    colour = stretch(samples[..., :-1])
    alpha = samples[..., -1:].astype(np.float32) / nominal_white(samples.dtype)
    blend = (colour if premultiplied else colour * alpha) + 255 * (1 - alpha)
    return np.rint(blend).clip(0, 255).astype(np.uint8)
