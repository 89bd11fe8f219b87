"""A listing to an image set: every bad image is found here, before any training."""

import numpy as np

from .._support import messages
from .._support.errors import InputError
from .cache import fits_in_cache, read_files
from .image_format import BadImage, ImageFormat, check_fit
from .image_set import ImageSet
from .listing import Listing
from .sources import ArraySource, FileSource
from .stores import ArrayRows, CachedFiles, Store, StreamedFiles

_LISTED = 50
# Interpolation leaves a few values this far past black or white.
_OVERSHOOT = 0.1


def load_images(
    listing: Listing, format: ImageFormat, *, skip_bad: bool = False, stream: bool | None = None
) -> ImageSet:
    """`stream=None` caches the decoded images unless they are too large for the cache."""
    source, rows = listing.source, listing.rows
    if format.random_window:
        stream = True
    store: Store
    problems: dict[int, str]
    if not len(listing):
        store, problems, greyed = ArrayRows(np.empty((0, *format.shape), np.uint8), None, format), {}, 0
    elif isinstance(source, ArraySource):
        store, problems, greyed = _load_array(source, rows, format)
    else:
        if stream is None:
            stream = not fits_in_cache(source, len(rows), format)
        store, problems, greyed = _load_files(source, rows, format, stream)

    if problems:
        if not skip_bad:
            raise InputError(f"{_report(listing, problems)}\nMend or remove them, or go on with --skip-bad")
        if len(problems) == len(listing):
            raise InputError(f"{_report(listing, problems)}\nThat leaves none")
        messages.note(f"{_report(listing, problems, len(problems))}\nGoing on without them")
    if greyed and format.channels == 1:
        messages.note(f"colour images turned grey, since one channel is expected: {greyed:,}")
    good = listing.subset(np.delete(np.arange(len(listing)), list(problems))) if problems else listing
    return ImageSet(good, store, format, not stream)


def _load_files(
    source: FileSource, rows: np.ndarray, format: ImageFormat, stream: bool
) -> tuple[Store, dict[int, str], int]:
    entry, places, problems = read_files(source, rows, format, keep_pixels=not stream)
    checksums = np.zeros(len(source), np.uint32)
    if entry is None:
        return StreamedFiles(source, checksums, format), problems, 0
    by_row = np.full(len(source), -1)
    by_row[rows] = places
    checksums[rows] = entry.records["checksum"][places]
    store = StreamedFiles(source, checksums, format) if stream else CachedFiles(entry, by_row, format)
    return store, problems, int(entry.records["was_colour"][places[places >= 0]].sum())


def _load_array(
    source: ArraySource, rows: np.ndarray, format: ImageFormat
) -> tuple[Store, dict[int, str], int]:
    images = source.images
    _, channels, height, width = images.shape
    try:
        check_fit(height, width, channels, format)
    except BadImage as error:
        raise InputError(f"each image of {source.title} {error}") from error
    gain, problems = None, {}
    if images.dtype != np.uint8:
        # From the whole array, so that a subset of it has the same pixels.
        lows, highs = images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))
        finite = np.isfinite(lows) & np.isfinite(highs)
        problems = dict.fromkeys(np.flatnonzero(~finite[rows]).tolist(), "holds NaN or infinite values")
        if finite.any():
            low, high = float(lows[finite].min()), float(highs[finite].max())
            gain = None if images.dtype.str[1:] == "u2" else _gain(low, high)
            # Each array is judged alone, and a test set could get another rule than its training set.
            rule = (
                f"taking 0 as black and {255 / gain:g} as white"
                if gain
                else "stretching each image to full range"
            )
            messages.note(f"{source.title} holds {low:.4g} to {high:.4g}: {rule}")
    return ArrayRows(images, gain, format), problems, len(rows) if channels == 3 else 0


def _gain(low: float, high: float) -> float | None:
    """For arrays that plainly hold 8-bit pictures, as 0..1 or as 0..255."""
    for white in (1, 255):
        if low >= -_OVERSHOOT * white and high <= (1 + _OVERSHOOT) * white and high - low >= white / 4:
            return 255 / white
    return None


def _report(listing: Listing, problems: dict[int, str], limit: int = _LISTED) -> str:
    source = listing.source
    locate = source.path if isinstance(source, FileSource) else source.name
    shown = sorted(problems)[:limit]
    lines = [f"{len(problems):,} of {len(listing):,} images cannot be used:"]
    lines += [f"  {locate(listing.rows[position])} {problems[position]}" for position in shown]
    if len(shown) < len(problems):
        lines.append(f"  and {len(problems) - len(shown):,} more")
    return "\n".join(lines)
