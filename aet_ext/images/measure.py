"""What a sample of the images says about a format for them: their shape, background and range of values."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from .._support import messages
from .._support.errors import InputError
from .decode import Original, decode, read, read_header
from .decode.image_format import LEVELS, BadImage, ImageFormat, ValueRange
from .decode.rasters import sampled
from .decode.samples import OVERSHOOT, choose_channels, nominal_white
from .originals import Files, Originals, Selection
from .workers import map_ahead

Found = TypeVar("Found")
_SURVEYED, _MEASURED = 256, 512  # Images in a sample.
_CHUNK = 16
_BACKGROUNDS = (255, 0, 128)  # In order of preference.
_FENCE = 2  # A value is an outlier if it lies this many spans outside the bulk.


@dataclass(frozen=True)
class Survey:
    height: int  # Of a typical image, upright.
    width: int
    channels: int  # 1 if all are grey, 3 for colour; any other number is data.
    deep: bool = False  # Whether at least half are of another type than uint8.
    one_shape: bool = field(default=True, compare=False)  # Whether nearly all have about the typical shape.
    alpha: bool = field(default=False, compare=False)  # Whether transparency follows the channels in most.


def survey(selection: Selection) -> Survey:
    """Reads the headers of a sample; of all the files only if the sample is grey."""
    if not len(selection):
        raise InputError("there are no images to look at")
    originals = selection.originals
    if not isinstance(originals, Files) and isinstance(originals.images, np.ndarray):
        header = read_header(originals.image(0))
        return Survey(header.height, header.width, header.channels, header.deep)

    rows = _shuffled(selection)
    rest = _scan(read_header, originals, rows[_SURVEYED:], "looking at images", _SURVEYED)
    sample = _of_readable(read_header, [originals.image(row) for row in rows[:_SURVEYED]]) or list(rest)
    if not sample:
        try:
            read_header(originals.image(rows[0]))
        except BadImage as error:
            raise InputError(f"none of the images can be read: {originals.name(rows[0])} {error}") from error

    counts = Counter(header.channels for header in sample)
    channels = counts.most_common(1)[0][0]
    if channels == 1 and (counts[3] or any(header.channels == 3 for header in rest)):
        channels = 3
    height = statistics.median_low(header.height for header in sample)
    width = statistics.median_low(header.width for header in sample)
    ratios = np.array([header.width / header.height for header in sample]) / (width / height)
    return Survey(
        height,
        width,
        channels,
        deep=2 * sum(header.deep for header in sample) >= len(sample),
        one_shape=bool((np.minimum(ratios, 1 / ratios) >= 0.9).mean() >= 0.9),
        alpha=2 * sum(header.alpha for header in sample) > len(sample),
    )


def measure_background(selection: Selection, format: ImageFormat) -> int:
    """The level of grey that hides the fewest of a sample of the images that have transparency."""
    look = partial(_hidden_by, format=replace(format, height=64, width=64, resize=True, whole=False))
    rows = _shuffled(selection)[:_SURVEYED]
    hidden = list(_scan(look, selection.originals, rows, "looking at transparency", _CHUNK, 4 * _CHUNK))
    return _BACKGROUNDS[np.sum(hidden, 0).argmin() if hidden else 0]


def _hidden_by(image: Original, format: ImageFormat) -> list[bool] | None:
    """For each background, whether most of the picture has its colour. None without transparency."""
    if not ((header := read_header(image)).alpha or header.keyed):
        return None
    image = sampled(image)
    on_black, on_white = (
        decode(image, replace(format, background=grey)).pixels / (LEVELS if format.range else 255)
        for grey in (0, 255)
    )
    opacity = 1 - (on_white - on_black).mean(0)
    if opacity.mean() > 0.98:
        return [False] * len(_BACKGROUNDS)
    shows = (abs(on_black - opacity * grey / 255).max(0) > 0.12 * opacity for grey in _BACKGROUNDS)
    return [opacity[each].sum() < opacity.sum() / 2 for each in shows]


class _Extent(NamedTuple):
    """Of one image."""

    values: np.ndarray  # C x 5: lowest, lowest but for outliers, median, highest but for outliers, highest.
    dtype: str
    no_data: float | None


def measure_range(selection: Selection, format: ImageFormat, no_data: float | None = None) -> ValueRange:
    """One range for each of the format's channels, which hot pixels, no-data and odd images do not move.

    It comes from a sample of the deep images. `no_data` adds to what they declare.
    """
    measure, rows = partial(_extent, format=format, no_data=no_data), _shuffled(selection)
    extents = list(_scan(measure, selection.originals, rows, "measuring images", _CHUNK, _MEASURED))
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


def _shuffled(selection: Selection) -> np.ndarray:
    """A fixed stride could fall in step with a pattern in the names."""
    return np.random.default_rng(0).permutation(selection.rows)


def _scan(
    look: Callable[[Original], Found | None],
    originals: Originals,
    rows: np.ndarray,
    title: str,
    chunk: int,
    enough: int | None = None,
) -> Iterator[Found]:
    """What `look` finds, `chunk` images at a time, until a chunk makes it `enough`."""
    starts = range(0, len(rows), chunk)
    tasks = ([originals.image(row) for row in rows[start : start + chunk]] for start in starts)
    work, missing = partial(_of_readable, look), min(len(rows), enough or len(rows))
    with messages.progress(title, missing, "file", delay=1, leave=False) as progress:
        for found in map_ahead(work, tasks) if isinstance(originals, Files) else map(work, tasks):
            progress.update(len(found))
            yield from found
            if (missing := missing - len(found)) <= 0:
                return


def _of_readable(look: Callable[[Original], Found | None], images: list[Original]) -> list[Found]:
    found = []
    for image in images:
        with suppress(BadImage):  # Loading reports it, with all the others.
            found.append(look(image))
    return [each for each in found if each is not None]


def _extent(image: Original, format: ImageFormat, no_data: float | None) -> _Extent | None:
    """None unless it is deep, and has the format's channels."""
    samples = read(sampled(image), format)[0]
    if isinstance(samples, Image.Image) or samples.values.dtype == np.uint8:
        return None
    if {len(samples.values), len(samples.values) - samples.alpha}.isdisjoint((1, format.given_channels)):
        return None
    samples = choose_channels(samples, format)[0]
    values = [_plane_extent(*pair) for pair in zip(samples.values, samples.missing(no_data), strict=True)]
    return _Extent(np.broadcast_to(values, (format.channels, 5)), samples.values.dtype.name, samples.no_data)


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
