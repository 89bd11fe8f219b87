"""A listing to an image set: every bad image is found here, before any training."""

import math

import numpy as np

from ..._support import messages
from ..._support.errors import InputError
from ..decode import decode_held
from ..decode.depth import OVERSHOOT
from ..decode.image_format import CENTRE, BadImage, ImageFormat, check_fit
from ..listing import Listing
from ..originals import Arrays, Files
from .cache import fits_in_cache, read_files
from .image_set import ImageSet

_LISTED = 50
_KEPT_BYTES = 1 << 30  # Arrays that would take more are converted batch by batch.


def load_images(
    listing: Listing, format: ImageFormat, *, skip_bad: bool = False, stream: bool | None = None
) -> ImageSet:
    """`stream=None` caches the decoded images unless they are too large for the cache."""
    originals = listing.originals
    if isinstance(originals, Arrays):
        images, problems, greyed = _load_arrays(listing, originals, format)
    else:
        if stream is None and not format.random_window:
            stream = not fits_in_cache(originals, len(listing), format)
        images, problems, greyed = _load_files(listing, originals, format, stream or format.random_window)

    if problems:
        if not skip_bad:
            remedy = f"Mend or remove them, or go on with {messages.option('skip_bad', True)}"
            raise InputError(f"{_report(listing, problems)}\n{remedy}")
        if len(problems) == len(listing):
            raise InputError(f"{_report(listing, problems)}\nThat leaves none")
        messages.warn(f"{_report(listing, problems, len(problems))}\nGoing on without them")
        images = images.subset(np.delete(np.arange(len(listing)), list(problems)))
    if greyed and format.channels == 1:
        messages.warn(f"colour images turned grey, since one channel is expected: {greyed:,}")
    return images


def _load_files(
    listing: Listing, files: Files, format: ImageFormat, stream: bool
) -> tuple[ImageSet, dict[int, str], int]:
    entry, found, problems = read_files(files, listing.rows, format, keep_pixels=not stream)
    if entry is None:
        return ImageSet(listing, format), problems, 0
    places, checksums = np.full(len(files), -1), np.zeros(len(files), np.uint32)
    places[listing.rows], checksums[listing.rows] = found, entry.records["checksum"][found]
    pixels = None if stream else entry.pixels.reshape(-1, *format.shape)
    greyed = int(entry.records["was_colour"][found[found >= 0]].sum())
    return ImageSet(listing, format, pixels, places, checksums), problems, greyed


def _load_arrays(
    listing: Listing, arrays: Arrays, format: ImageFormat
) -> tuple[ImageSet, dict[int, str], int]:
    images, white = arrays.images, None
    if isinstance(images, np.ndarray):
        try:
            check_fit(images.shape[2], images.shape[3], images.shape[1], format)
        except BadImage as error:
            raise InputError(f"each image of {arrays.title or 'the array'} {error}") from error
        if images.dtype == np.uint8 and images.shape[1:] == format.shape:
            return ImageSet(listing, format, images, np.arange(len(images))), {}, 0
        if arrays.title and images.dtype != np.uint8:
            white = _white_of_file(images, arrays.title)

    keep = not format.random_window and len(listing) * math.prod(format.shape) <= _KEPT_BYTES
    pixels = np.empty((len(listing), *format.shape), np.uint8) if keep else None
    places = np.full(len(images), -1)
    places[listing.rows] = np.arange(len(listing))
    loaded = ImageSet(listing, format, pixels, places, _white=white)
    problems, greyed = {}, 0
    for position, row in enumerate(listing.rows):
        try:
            decoded = decode_held(images[row], format, CENTRE, loaded.white_of(row))
        except BadImage as error:
            problems[position] = str(error)
            continue
        greyed += decoded.was_colour
        if pixels is not None:
            pixels[position] = decoded.pixels
    return loaded, problems, greyed


def _white_of_file(images: np.ndarray, title: str) -> float | None:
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
    messages.note(f"{title} holds {low:.4g} to {high:.4g}: stretching each image to full range")
    return None


def _report(listing: Listing, problems: dict[int, str], limit: int = _LISTED) -> str:
    originals = listing.originals
    locate = originals.path if isinstance(originals, Files) else originals.name
    shown = sorted(problems)[:limit]
    lines = [f"{len(problems):,} of {len(listing):,} images cannot be used:"]
    lines += [f"  {locate(listing.rows[position])} {problems[position]}" for position in shown]
    if len(shown) < len(problems):
        lines.append(f"  and {len(problems) - len(shown):,} more")
    return "\n".join(lines)
