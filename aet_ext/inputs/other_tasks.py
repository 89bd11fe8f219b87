"""Refuses to train on what looks like the data of another task: measurements, masks, or one huge scene."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from .._support import messages
from .._support.errors import InputError
from ..images import ImageFormat, spread
from ..images.decode import Original, read, read_header
from ..images.decode.image_format import BadImage
from ..images.originals import Files
from .class_names import way_through
from .inputs import Inputs
from .listing import Catalog, Listing

_NUMBER = re.compile(
    r"[-+]?\d*([.,]\d*[1-9])?[.,]?\d*(?<=\d)(e[-+]?\d+)?( ?(%|[^\W\d]{1,3}[23]?))?", re.IGNORECASE
)
_MEASURE = re.compile(
    r"(\b|_)(age|area|count|weight|mass|length|height|width|volume|price)s?(\b|_)", re.IGNORECASE
)
_GRADES = 11  # A scale from 0 to 10 can serve as classes.
_MASK = r"masks?|labels?|lbl|seg(mentation)?s?|gt|(ground.?)?truth|ann(otations?)?|trimaps?"
_MASK_FOLDER = re.compile(rf"(?<![a-z])({_MASK})(?![a-z])|segmentation")
_ROLE = re.compile(rf"({_MASK}|images?|img|raw|sat)(?![a-z])|[\W_]")
_PAIRS = 12


def refuse_other_tasks(inputs: Inputs) -> None:
    catalog = inputs.catalog
    if inputs.given.as_given or inputs.given.masks is not None:
        return
    if inputs.given.labels is not None and _are_measurements(catalog):
        raise InputError(
            f"labels such as {' and '.join(catalog.classes[:2])} look like measurements, and would make "
            f"{len(catalog.classes):,} classes. Only classes can be learned, so put them in a few ranges, "
            f"such as small and large. {way_through('each number is a class')}"
        )
    for listing in catalog.splits.values():
        if pair := _mask_and_image(listing):
            raise InputError(
                f"{inputs.title} seems to hold masks among its images: {pair[0]!r} looks like the mask of "
                f"{pair[1]!r}. To learn from them, give their folder with {messages.option('masks')}. "
                f"To learn one class an image, move them out. {way_through('they are not masks')}"
            )
    if len(catalog.train) <= 8 and len(catalog.classes) < 2:
        with suppress(BadImage):  # Loading reports it.
            height, width, *_ = read_header(catalog.train.originals.image(catalog.train.rows[0]))
            if height * width >= (10**6 if len(catalog.train) == 1 else 64 * 10**6):
                raise InputError(
                    f"{catalog.train.names[0]!r} of {inputs.title} is {height}x{width}, and looks like one "
                    f"whole scene. To map it, mark some of each class and pass {messages.option('masks')}. "
                    "To learn one class an image, cut it into tiles that each show one thing. "
                    f"{way_through('it is one example')}"
                )


def _are_measurements(catalog: Catalog) -> bool:
    counts = catalog.counts(*catalog.splits.values())
    numbers = [match for name in counts if (match := _NUMBER.fullmatch(name))]
    if len(numbers) < max(5, 0.9 * len(counts)):
        return False
    many, rarely_repeated = len(counts) > _GRADES, sum(counts.values()) < 2 * len(counts)
    if any(number[1] for number in numbers):
        return many or rarely_repeated
    header = catalog.headers.get("label", "")
    # Class numbers start near 0, even where few of them have a label yet.
    numbered = all(name.isdecimal() and int(name) < 3 * len(counts) for name in counts)
    return many and bool(_MEASURE.search(header) or (rarely_repeated and not numbered))


def _mask_and_image(listing: Listing) -> tuple[str, str] | None:
    """Names suggest the pairs, and most of a sample must bear that out."""
    if not isinstance(listing.originals, Files):
        return None
    groups, found = _namesakes(listing.names), []
    sample = [groups[number] for number in spread(len(groups), _PAIRS).tolist()]
    for rows in sample:
        with suppress(BadImage):
            looks = sorted((*look(listing.originals.image(listing.rows[row])), row) for row in rows[:3])
            (flat, size, mask), (busy, same_size, image) = looks[0], looks[-1]
            if size == same_size and flat < min(0.2, busy / 4):
                found.append((flat, listing.names[mask], listing.names[image]))
    # Empty masks are common, but blank images alone prove nothing.
    return max(found)[1:] if 2 * len(found) > len(sample) and max(found)[0] else None


def _namesakes(names: Sequence[str]) -> list[list[int]]:
    """Such as `1.bmp` and `1.png`, `a.png` and `a_cells.png`, or `raw/img_1.png` and `seg/mask_1.png`."""
    places = [posixpath.split(name.casefold().rpartition(".")[0] or name) for name in names]
    in_any_folder, stems = any(map(_MASK_FOLDER.search, {folder for folder, _ in places})), set(places)
    groups = defaultdict(list)
    for row, (folder, stem) in enumerate(places):
        start = stem.rpartition("_")[0]
        groups[
            "" if in_any_folder else folder, _ROLE.sub("", start if (folder, start) in stems else stem)
        ].append(row)
    return [rows for rows in groups.values() if len(rows) > 1]


def look(image: Original) -> tuple[float, tuple[int, ...]]:
    """The share of pixels that differ from their neighbour, which is small in a mask, and the size."""
    picture = read(image, ImageFormat(1, 1, 3, resize=False))[0]
    if isinstance(picture, Image.Image):
        values = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        if ((values < 24) | (values > 231)).mean() > 0.97 and values.max() > 231:
            values = values > 127  # JPEG leaves ripples in black and white.
    else:
        values = picture.values
    return float((values[..., 1:] != values[..., :-1]).any(0).sum() / values[0].size), values.shape[1:]
