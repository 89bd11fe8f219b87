"""A listing to an image set: every bad image is found here, before any training."""

from dataclasses import replace

import numpy as np

from ..._support import messages
from ..._support.errors import InputError
from ..decode import decode
from ..decode.image_format import BadImage, ImageFormat, check_fit
from ..decode.samples import OVERSHOOT, Remark
from ..listing import Listing
from ..originals import Arrays, Files
from .cache import fits_in_cache, read_files
from .cache_folder import RECORD
from .image_set import ImageSet

_LISTED = 50
_KEPT_BYTES = 1 << 28  # Arrays that would take more are converted batch by batch.


def load_images(
    listing: Listing, format: ImageFormat, *, skip_bad: bool = False, stream: bool | None = None
) -> ImageSet:
    """`stream=None` caches the decoded images unless they are too large for the cache."""
    originals = listing.originals
    if isinstance(originals, Arrays):
        images, problems, records = _load_arrays(listing, originals, format)
    else:
        if stream is None and not format.random_window:
            stream = not fits_in_cache(originals, len(listing), format)
        images, problems, records = _load_files(listing, originals, format, stream or format.random_window)

    if problems:
        if not skip_bad:
            remedy = f"Mend or remove them, or go on with {messages.option('skip_bad', True)}"
            raise InputError(f"{_report(listing, problems)}\n{remedy}")
        if len(problems) == len(listing):
            raise InputError(f"{_report(listing, problems)}\nThat leaves none")
        messages.warn(f"{_report(listing, problems, len(problems))}\nGoing on without them")
        images = images.subset(np.delete(np.arange(len(listing)), list(problems)))
    _say_remarks(images, records)
    return images


def _load_files(
    listing: Listing, files: Files, format: ImageFormat, stream: bool
) -> tuple[ImageSet, dict[int, str], np.ndarray]:
    entry, found, problems = read_files(files, listing.rows, format, keep_pixels=not stream)
    if entry is None:
        return ImageSet(listing, format), problems, np.zeros(0, RECORD)
    places, checksums = np.full(len(files), -1), np.zeros(len(files), np.uint32)
    places[listing.rows], checksums[listing.rows] = found, entry.records["checksum"][found]
    images = ImageSet(listing, format, None if stream else entry, places, checksums)
    return images, problems, entry.records[found[found >= 0]]


def _load_arrays(
    listing: Listing, arrays: Arrays, format: ImageFormat
) -> tuple[ImageSet, dict[int, str], np.ndarray]:
    images = arrays.images
    if isinstance(images, np.ndarray):
        try:
            check_fit(images.shape[2], images.shape[3], images.shape[1], format)
        except BadImage as error:
            raise InputError(f"each image of {arrays.title or 'the array'} {error}") from error
        if (
            not format.range
            and images.dtype == np.uint8
            and images.shape[1:] == format.shape
            and not format.bands
        ):
            return ImageSet(listing, format, images, np.arange(len(images))), {}, np.zeros(0, RECORD)
        if arrays.title and images.dtype != np.uint8 and not format.range:
            arrays = replace(arrays, white=_white_of_file(images, arrays.title, format))

    keep = not format.random_window and len(listing) * format.stored_bytes <= _KEPT_BYTES
    pixels = np.empty((len(listing), *format.shape), format.stored_type) if keep else None
    places = np.full(len(images), -1)
    places[listing.rows] = np.arange(len(listing))
    problems, records = {}, []
    for position, row in enumerate(listing.rows):
        try:
            decoded = decode(arrays.image(row), format)
        except BadImage as error:
            problems[position] = str(error)
            continue
        records.append((0, 0, decoded.remarks, decoded.aspect, 0))
        if pixels is not None:
            pixels[position] = decoded.pixels
    loaded = ImageSet(replace(listing, originals=arrays), format, pixels, places)
    return loaded, problems, np.array(records, RECORD)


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
    if format.stretch:
        messages.note(f"{title} holds {low:.4g} to {high:.4g}: stretching each image to full range")
    return None


def _say_remarks(images: ImageSet, records: np.ndarray) -> None:
    """`records` has one for each of `images`, or none."""
    format = images.format

    def say(which: np.ndarray, what: str) -> None:
        if len(positions := np.flatnonzero(which)):
            first = images.names[positions[0]]
            messages.warn(f"{len(positions):,} of {len(images):,} images, such as {first!r}, {what}")

    with_alpha = (1, 2) if format.given_channels == 1 else (1, 2, 3, 4)
    for remark, what in {
        Remark.GREYED: "are in colour, and were turned grey since one channel is expected",
        Remark.FILLED: "have pixels with no data or NaN, which were filled with "
        + ("each channel's typical value" if format.range else "black"),
        Remark.NEARLY_BLACK: "have more than 8 bits, and are nearly black to a model of 8-bit images: "
        "scale them to 8 bits, or train on them",
        Remark.CLIPPED: "lie largely outside the model's range of values, and were clipped to it",
        Remark.OTHER_UNITS: "are not in the type and units of the images that the model was trained on",
        Remark.FADED: "are almost nowhere opaque, and were laid over white. If the last channel is data, "
        f"train with {channels_option(with_alpha)}",
        Remark.ALPHA_IS_DATA: "mark their last channel as transparency; it is read as data. "
        f"{messages.option('channels')} can leave it out",
        Remark.PAGES_LEFT_OUT: "also hold smaller pages, which were left out",
    }.items():
        say(records["remarks"] & remark.value, what)

    if format.resize and not format.random_window:
        ratio = records["aspect"] / (format.width / format.height)
        lost = 1 - np.minimum(ratio, 1 / ratio)
        if (cut := lost > 0.1).any():
            size = messages.either("--size HEIGHTxWIDTH", "size=(height, width)")
            say(
                cut,
                f"lose about {np.median(lost[cut]):.0%} of their area to the central crop of "
                f"{format.height}x{format.width}. A run's shape is set by {size}",
            )


def channels_option(bands: tuple[int, ...]) -> str:
    return messages.either(f"--channels {','.join(map(str, bands))}", f"channels={list(bands)}")


def _report(listing: Listing, problems: dict[int, str], limit: int = _LISTED) -> str:
    originals = listing.originals
    locate = originals.path if isinstance(originals, Files) else originals.name
    shown = sorted(problems)[:limit]
    lines = [f"{len(problems):,} of {len(listing):,} images cannot be used:"]
    lines += [f"  {locate(listing.rows[position])} {problems[position]}" for position in shown]
    if len(shown) < len(problems):
        lines.append(f"  and {len(problems) - len(shown):,} more")
    return "\n".join(lines)
