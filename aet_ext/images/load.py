"""From a selection of originals to `Images`: every bad image is found here, before any training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import ImageFile

from .._support import messages
from .._support.errors import InputError
from .decode import READERS, decode
from .decode.image_format import BadImage, ImageFormat, check_fit
from .decode.samples import OVERSHOOT, Remark
from .images import Images
from .originals import Arrays, Files, Selection
from .store.cache import fits_in_cache, read_files
from .store.cache_folder import RECORD

_LISTED = 50
_KEPT_BYTES = 1 << 28  # Arrays that would take more are converted batch by batch.


def load_images(
    selection: Selection, format: ImageFormat, *, skip_bad: bool = False, stream: bool | None = None
) -> Images:
    """`stream=None` caches the decoded images unless they are too large for the cache."""
    with refusing_truncated():
        if isinstance(selection.originals, Arrays):
            images, problems, records = _load_arrays(selection.originals, selection.rows, format)
        else:
            images, problems, records = _load_files(selection.originals, selection.rows, format, stream)
    if problems:
        images = images.subset(usable(selection, problems, skip_bad))
    say_remarks(images, format, records["remarks"])
    _say_cropped(images, records["aspect"])
    return images


@contextmanager
def refusing_truncated() -> Iterator[None]:
    """Many programs tell Pillow to pad a truncated file without a word."""
    pads, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = pads


def usable(selection: Selection, problems: dict[int, str], skip_bad: bool) -> np.ndarray:
    """The positions that have no problem. The others are listed, in an error or a warning."""
    if problems:
        if not skip_bad:
            remedy = f"Mend or remove them, or go on with {messages.option('skip_bad', True)}"
            raise InputError(f"{_report(selection, problems)}\n{remedy}")
        if len(problems) == len(selection):
            raise InputError(f"{_report(selection, problems)}\nThat leaves none")
        messages.warn(f"{_report(selection, problems, len(problems))}\nGoing on without them")
    return np.delete(np.arange(len(selection)), list(problems))


class _Loaded(NamedTuple):
    images: Images
    problems: dict[int, str]  # Why an image cannot be used, by its position.
    records: np.ndarray = np.zeros(0, RECORD)  # One for each usable image, or none.


def _load_files(files: Files, rows: np.ndarray, format: ImageFormat, stream: bool | None) -> _Loaded:
    if format.random_window or stream is None:
        stream = format.random_window or not fits_in_cache(files, len(rows), format)
    entry, found, problems = read_files(files, rows, format, keep_pixels=not stream)
    if entry is None:
        return _Loaded(Images(files, rows, format), problems)
    places, checksums = np.full(len(files), -1), np.zeros(len(files), np.uint32)
    places[rows], checksums[rows] = found, entry.records["checksum"][found]
    images = Images(files, rows, format, None if stream else entry, places, checksums)
    return _Loaded(images, problems, entry.records[found[found >= 0]])


def judged_whole(arrays: Arrays, format: ImageFormat) -> Arrays:
    """The images of one array fit or fail together, and share their white."""
    images = arrays.images
    if isinstance(images, np.ndarray):
        try:
            check_fit(images.shape[2], images.shape[3], images.shape[1], format)
        except BadImage as error:
            raise InputError(f"each image of {arrays.title or 'the array'} {error}") from error
        if arrays.title and images.dtype != np.uint8 and not format.range:
            return replace(arrays, white=_white_of_file(images, arrays.title, format))
    return arrays


def _load_arrays(arrays: Arrays, rows: np.ndarray, format: ImageFormat) -> _Loaded:
    arrays, images = judged_whole(arrays, format), arrays.images
    if (
        isinstance(images, np.ndarray)
        and images.dtype == np.uint8
        and images.shape[1:] == format.shape
        and not (format.range or format.bands)
    ):
        return _Loaded(Images(arrays, rows, format, images, np.arange(len(images))), {})

    keep = not format.random_window and len(rows) * format.stored_bytes <= _KEPT_BYTES
    pixels = np.empty((len(rows), *format.shape), format.stored_type) if keep else None
    places = np.full(len(images), -1)
    places[rows] = np.arange(len(rows))
    problems, records = {}, []
    for position, row in enumerate(rows):
        try:
            decoded = decode(arrays.image(row), format)
        except BadImage as error:
            problems[position] = str(error)
            continue
        records.append((0, 0, decoded.remarks, decoded.aspect, 0))
        if pixels is not None:
            pixels[position] = decoded.pixels
    return _Loaded(Images(arrays, rows, format, pixels, places), problems, np.array(records, RECORD))


def _white_of_file(images: np.ndarray, title: str, format: ImageFormat) -> float | None:
    """1 or 255 for an array that plainly holds 8-bit pictures. Judged whole, so that subsets agree."""
    lows, highs = images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))
    finite = np.isfinite(lows) & np.isfinite(highs)
    if not finite.any():
        return None
    low, high = float(lows[finite].min()), float(highs[finite].max())
    # Each array is judged alone, and a test set could get another rule than its training set.
    for white in () if images.dtype.str[1:] == "u2" else (1, 255):
        if low >= -OVERSHOOT * white and high <= (1 + OVERSHOOT) * white and high - low >= white / 4:
            messages.note(f"{title} holds {low:.4g} to {high:.4g}: taking 0 as black and {white} as white")
            return white
    if treatment := READERS[format.reader].treatment:
        messages.note(f"{title} holds {low:.4g} to {high:.4g}: {treatment}")
    return None


def _say(images: Selection, which: np.ndarray, what: str) -> None:
    if len(positions := np.flatnonzero(which)):
        first = images.names[positions[0]]
        messages.warn(f"{len(positions):,} of {len(images):,} images, such as {first!r}, {what}")


def say_remarks(images: Selection, format: ImageFormat, remarks: np.ndarray) -> None:
    bands = [1, 2] if format.given_channels == 1 else [1, 2, 3, 4]
    with_alpha = messages.either(f"--channels {','.join(map(str, bands))}", f"channels={bands}")
    for remark, what in {
        Remark.GREYED: "are in colour, and were turned grey since one channel is expected",
        Remark.FILLED: "have pixels with no data or NaN, which were filled with "
        + ("each channel's typical value" if format.range else "black"),
        Remark.NEARLY_BLACK: "have more than 8 bits, and are nearly black to a model of 8-bit images: "
        "scale them to 8 bits, or train on them",
        Remark.CLIPPED: "lie largely outside the model's range of values, and were clipped to it",
        Remark.OTHER_UNITS: "are not in the type and units of the images that the model was trained on",
        Remark.FADED: "are almost nowhere opaque, and were laid over the background. "
        f"If the last channel is data, train with {with_alpha}",
        Remark.VANISHED: "have the colour of the background that they were laid over, and are blank. "
        f"Train with another, as in {messages.setting('images.background', (format.background + 128) % 256)}",
        Remark.ALPHA_IS_DATA: "mark their last channel as transparency; it is read as data. "
        f"{messages.option('channels')} can leave it out",
        Remark.PAGES_LEFT_OUT: "also hold smaller pages, which were left out",
    }.items():
        _say(images, remarks & remark.value, what)


def _say_cropped(images: Images, aspects: np.ndarray) -> None:
    format = images.format
    if format.resize and not (format.random_window or format.whole):
        ratio = aspects / (format.width / format.height)
        lost = 1 - np.minimum(ratio, 1 / ratio)
        if (cut := lost > 0.1).any():
            size = messages.either("--size HEIGHTxWIDTH", "size=(height, width)")
            _say(
                images,
                cut,
                f"lose about {np.median(lost[cut]):.0%} of their area to the central crop of "
                f"{format.height}x{format.width}. A run's shape is set by {size}",
            )


def _report(selection: Selection, problems: dict[int, str], limit: int = _LISTED) -> str:
    originals = selection.originals
    locate = originals.path if isinstance(originals, Files) else originals.name
    shown = sorted(problems)[:limit]
    lines = [f"{len(problems):,} of {len(selection):,} images cannot be used:"]
    lines += [f"  {locate(selection.rows[position])} {problems[position]}" for position in shown]
    if len(shown) < len(problems):
        lines.append(f"  and {len(problems) - len(shown):,} more")
    return "\n".join(lines)
