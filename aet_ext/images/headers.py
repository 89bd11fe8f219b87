"""A quick look at a selection, to choose a format for it."""

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._support import messages
from .._support.errors import InputError
from .decode import Header, read_header
from .decode.image_format import BadImage
from .originals import Files, Originals, Selection
from .workers import map_ahead

_SAMPLE = 256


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

    # Shuffled, since a fixed stride can fall in step with a pattern in the names.
    rows = np.random.default_rng(0).permutation(selection.rows)
    sample, rest = _headers([originals.image(row) for row in rows[:_SAMPLE]]), rows[_SAMPLE:]
    if not sample:
        sample, rest = list(_scan(originals, rest)), rest[:0]
    if not sample:
        try:
            read_header(originals.image(rows[0]))
        except BadImage as error:
            raise InputError(f"none of the images can be read: {originals.name(rows[0])} {error}") from error

    counts = Counter(header.channels for header in sample)
    channels = counts.most_common(1)[0][0]
    if channels == 1 and (counts[3] or any(header.channels == 3 for header in _scan(originals, rest))):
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


def _scan(originals: Originals, rows: np.ndarray) -> Iterator[Header]:
    starts = range(0, len(rows), _SAMPLE)
    tasks = ([originals.image(row) for row in rows[start : start + _SAMPLE]] for start in starts)
    with messages.progress("looking at images", len(rows), "file", delay=1, leave=False) as progress:
        for headers in map_ahead(_headers, tasks) if isinstance(originals, Files) else map(_headers, tasks):
            progress.update(len(headers))
            yield from headers


def _headers(images: list[Any]) -> list[Header]:
    headers = []
    for image in images:
        try:
            headers.append(read_header(image))
        except BadImage:
            continue  # Loading reports it, with all the others.
    return headers
