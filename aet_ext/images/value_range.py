"""One range a channel for a set of deep images, which hot pixels, no-data and odd images do not move."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._support import messages
from .._support.errors import InputError
from .decode import Original, read
from .decode.image_format import BadImage, ImageFormat, ValueRange
from .decode.samples import OVERSHOOT, choose_channels, nominal_white
from .originals import Files, Selection
from .workers import map_ahead

_SAMPLE, _CHUNK = 512, 16
_FENCE = 2  # A value is an outlier if it lies this many spans outside the bulk.


class _Extent(NamedTuple):
    """Of one image."""

    values: np.ndarray  # C x 5: lowest, lowest but for outliers, median, highest but for outliers, highest.
    dtype: str
    no_data: float | None


def measure_range(selection: Selection, format: ImageFormat, no_data: float | None = None) -> ValueRange:
    """From a sample of the deep images, in the format's channels. `no_data` adds to what they declare."""
    extents = _sample(selection, format, no_data)
    if not extents:
        raise InputError(f"none of the images is a readable deep one with {format.given_channels} channels")
    dtype = Counter(extent.dtype for extent in extents).most_common(1)[0][0]
    declared = Counter(
        each.no_data for each in extents if each.no_data is not None and np.isfinite(each.no_data)
    )
    if no_data is None and declared:
        no_data = declared.most_common(1)[0][0]
    by_channel = np.stack([extent.values for extent in extents], 1)
    low, high, fill = np.array([_channel_range(values, np.dtype(dtype)) for values in by_channel]).T

    # Everyday pictures in another type keep their scale, so that 8-bit copies of them look the same.
    for white in () if np.dtype(dtype) in (np.uint16, np.int16) else (1, 255):
        within = low.min() >= -OVERSHOOT * white and high.max() <= (1 + OVERSHOOT) * white
        if within and (high - low).min() >= white / 4:
            low, high = np.zeros_like(low), np.full_like(high, white)
            break
    if (sunk := (low < 0) & (fill - low > 100 * (high - fill)) & (high > fill)).any():
        value = float(low[sunk].min())
        messages.warn(
            f"the value {value:g} lies far below the others, and flattens them. If it means no data, "
            f"say so with {messages.setting('images.no_data', value)}"
        )
    fill = fill.clip(low, high)
    return ValueRange(tuple(low.tolist()), tuple(high.tolist()), tuple(fill.tolist()), dtype, no_data)


def _sample(selection: Selection, format: ImageFormat, no_data: float | None) -> list[_Extent]:
    originals = selection.originals
    rows = np.random.default_rng(0).permutation(selection.rows)
    starts = range(0, len(rows), _CHUNK)
    tasks = ([originals.image(row) for row in rows[start : start + _CHUNK]] for start in starts)
    measure = partial(_extents, format=format, no_data=no_data)
    results: Iterator[list[_Extent]] = (
        map_ahead(measure, tasks) if isinstance(originals, Files) else map(measure, tasks)
    )
    extents: list[_Extent] = []
    with messages.progress(
        "measuring images", min(len(rows), _SAMPLE), "file", delay=1, leave=False
    ) as progress:
        for found in results:
            extents += found
            progress.update(len(found))
            if len(extents) >= _SAMPLE:
                break
    return extents


def _extents(images: list[Original], format: ImageFormat, no_data: float | None) -> list[_Extent]:
    extents = []
    for image in images:
        try:
            samples = read(image, format)[0]
        except BadImage:
            continue  # Loading reports it, with all the others.
        if isinstance(samples, Image.Image) or samples.values.dtype == np.uint8:
            continue
        if {len(samples.values), len(samples.values) - samples.alpha}.isdisjoint((1, format.given_channels)):
            continue
        samples = choose_channels(samples, format)[0]
        values = [_plane_extent(*pair) for pair in zip(samples.values, samples.missing(no_data), strict=True)]
        every_channel = np.broadcast_to(values, (format.channels, 5))
        extents.append(_Extent(every_channel, samples.values.dtype.name, samples.no_data))
    return extents


def _plane_extent(plane: np.ndarray, missing: np.ndarray) -> list[float]:
    """Percentiles would cut off a sparse image's few bright spots. A hot pixel differs in being alone."""
    present = plane[~missing]
    if not present.size:
        return [np.nan] * 5
    median = np.quantile(present[:: 1 + present.size // 100_000], 0.5, method="lower")
    smooth = np.where(missing, median, plane)
    for _ in range(2):  # The median of three, down the columns and then along the rows.
        if len(smooth) >= 3:
            above, middle, below = smooth[:-2], smooth[1:-1], smooth[2:]
            smooth = np.maximum(np.minimum(above, middle), np.minimum(np.maximum(above, middle), below))
        smooth = smooth.T
    low, high = _within_fence(present, float(smooth.min()), float(smooth.max()))
    return [float(present.min()), low, float(median), high, float(present.max())]


def _within_fence(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    reach = _FENCE * (high - low)
    inside = values[(values >= np.float64(low - reach)) & (values <= np.float64(high + reach))]
    return float(inside.min()), float(inside.max())


def _channel_range(extents: np.ndarray, dtype: np.dtype) -> tuple[float, float, float]:
    """Low, high and fill, from each image's extent."""
    extents = extents[~np.isnan(extents[:, 0])]
    if not len(extents):
        return 0, nominal_white(dtype), 0
    lowest, lows, medians, highs, highest = extents.T
    bulk = np.quantile(lows, 0.01, method="lower"), np.quantile(highs, 0.99, method="higher")
    fill = float(np.median(medians))
    # On a flat ground, whatever stands out is the signal, however lonely.
    for low, high in (
        _within_fence(np.concatenate([lows, highs]), min(bulk), max(bulk)),
        (lows.min(), highs.max()),
        (lowest.min(), highest.max()),
    ):
        if low < high:
            return low, high, fill
    return min(low, 0), max(high, nominal_white(dtype)), fill
