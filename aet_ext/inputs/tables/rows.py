"""The rows of label tables, checked against the images and each other."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ..._support import messages
from ..._support.errors import InputError
from ..class_names import Vouched, way_through
from ..listing import split_named
from .names import NameMatcher, unguarded
from .parse import OFF, LabelRow

_MISSING = re.compile(r"NA|NULL|null|\\N|<NA>|(?i:#?n/a|nan)|#[A-Z/0]+[!?]")
_VERBS = {"label": "is labelled", "group": "is in the group", "split": "is in the split"}
_LISTED = 20
Found = list[tuple[LabelRow, list[str]]]  # Each row, with the images that it can mean.
Chosen = dict[str, dict[str, LabelRow]]  # For label, group and split, the row that gives each image's.


def is_missing(label: str) -> bool:
    return bool(_MISSING.fullmatch(label))


def as_meant(found: Found, vouched: Vouched) -> Found:
    """Without the guards that our own tables put on labels, and with none for the likes of `?`."""
    counts = Counter(row.label for row, _ in found if row.label)
    meant = {label: label if label in vouched.classes else unguarded(label) for label in counts}
    meant |= dict.fromkeys(vouched.blanks(counts), "")
    return [(row._replace(label=meant.get(row.label, "")), images) for row, images in found]


def rows_by_image(found: Found, vouched: Vouched, matcher: NameMatcher, root: Path, origin: str) -> Chosen:
    """An empty cell contradicts nothing."""
    chosen: Chosen = {role: {} for role in _VERBS}
    problems = []
    for row, images in found:
        problem = None
        if is_missing(row.label) and row.label not in vouched:
            problem = f"{row.label!r} usually means no label: empty the cell. {way_through('it is a class')}"
        if row.split and not split_named(row.split):
            problem = (
                f"the split {row.split!r} is none of train, val and test; "
                f"{messages.option('split_column', OFF)} leaves the column out"
            )
        elif not images:
            problem = f"no image {row.image!r} in {root}" if row.image else f"{row.label!r} names no image"
        elif len(images) > 1:
            names = " or ".join(image.removeprefix(matcher.root + "/") for image in images[:3])
            problem = f"{row.image!r} could be {names}: give more of its path"
        else:
            row = row._replace(split=split_named(row.split) or "") if row.split else row
            for role, verb in _VERBS.items():
                if not (value := getattr(row, role)):
                    continue
                earlier = chosen[role].setdefault(images[0], row)
                if (other := getattr(earlier, role)) != value:
                    problem = f"{row.image!r} {verb} {value!r}, but {other!r} on {earlier.where}"
        if problem:
            problems.append(f"  {row.where}: {problem}")
    if len(problems) > _LISTED:
        problems[_LISTED:] = [f"  and {len(problems) - _LISTED:,} more"]
    if problems and not any(chosen.values()):
        flags = f"{messages.option('path_column', ...)} and {messages.option('label_column', ...)}"
        problems.append(f"If the wrong columns were read, name them with {flags}")
    if problems:
        raise InputError("\n".join([f"cannot use {origin}:", *problems]))
    return chosen


def check_spelling(rows: Iterable[LabelRow], folders: Iterable[str], vouched: Vouched, origin: str) -> None:
    """`folders` are the classes that the rows add to."""
    places = dict.fromkeys(folders, "as a folder")
    for row in rows:
        places.setdefault(row.label, row.where)
    if twins := vouched.twins(places):
        first, second = twins
        there = places[first] if places[first] == "as a folder" else f"on {places[first]}"
        raise InputError(
            f"cannot use {origin}:\n  {places[second]}: {second!r} is spelt {first!r} {there}. "
            + way_through("they are two classes")
        )
