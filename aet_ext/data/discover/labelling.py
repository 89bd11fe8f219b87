"""Labels, however they were given, put on the images found in place of any that they had."""

import csv
import io
import numbers
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._support.errors import InputError
from ..listing import UNLABELLED, Catalog, Listing
from ..originals import Arrays
from .label_table import Label, read_table

Position = tuple[str, int]  # A split, and a row of it.
_PLACEHOLDER = re.compile(r"NA|NULL|null|\\N|<NA>|(?i:#?n/a|nan)|#[A-Z/0]+[!?]")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_LISTED = 20


def apply_labels(catalog: Catalog, root: Path, labels: Any) -> Catalog:
    """`root` is the folder that the images' names start from."""
    description = catalog.description.replace("class folders", "folders")
    if isinstance(labels, str | os.PathLike):
        path = Path(os.path.expanduser(labels))
        rows, column = read_table(path)
        classes = _match(catalog, root, rows, f"the label table {path}", path.parent, column is not None)
        description += (
            f", labels from column {column!r} of {path.name}" if column else f", labels from {path.name}"
        )
    elif hasattr(labels, "columns"):
        text = io.StringIO()
        csv.writer(text).writerows([labels.columns, *(map(_cell, row) for row in labels.to_numpy(object))])
        rows, column = read_table("the table of labels", text.getvalue())
        classes = _match(catalog, root, rows, "the table of labels", Path(), column is not None)
    elif isinstance(labels, Mapping) or (hasattr(labels, "items") and labels.index.dtype.kind not in "iu"):
        rows = [
            Label(f"item {number}", str(key), _class_name(label, f"the label of {key}") or "")
            for number, (key, label) in enumerate(labels.items())
        ]
        classes = _match(catalog, root, rows, "the mapping of labels", Path(), True)
    else:
        in_order = iter(
            classes_in_order(labels, sum(map(len, catalog.splits.values())), "the sequence of labels")
        )
        classes = {name: [next(in_order) for _ in listing.rows] for name, listing in catalog.splits.items()}
    splits = {name: Listing.of(listing.originals, classes[name]) for name, listing in catalog.splits.items()}
    return Catalog(description, splits, catalog.remarks)


def classes_in_order(labels: Any, count: int, name: str) -> list[str | None]:
    if isinstance(labels, set | frozenset | bytes) or not isinstance(labels, Iterable):
        raise InputError(
            f"the labels must be a table's path, a sequence or a mapping, not {type(labels).__name__}"
        )
    array = np.array(labels.tolist() if hasattr(labels, "tolist") else list(labels), object)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} has the shape {array.shape}; expected one label for each of {count:,} images"
        )
    return [_class_name(label, name) for label in array.ravel()]


def _class_name(label: Any, owner: str) -> str | None:
    if isinstance(label, np.generic | np.ndarray | torch.Tensor) and label.ndim == 0:
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label).strip() or None
    if label is None or type(label).__name__ == "NAType":
        return None
    if isinstance(label, numbers.Real):
        if label != label or label == UNLABELLED:
            return None
        if label % 1 == 0:
            return str(int(label))  # type: ignore[call-overload]
    raise InputError(f"{owner} holds {label!r}; a label is text or a whole number, with -1 for none")


def _cell(value: Any) -> str:
    """A DataFrame's other columns may hold anything."""
    try:
        return _class_name(value, "") or ""
    except InputError:
        return str(value)


def _match(
    catalog: Catalog, root: Path, rows: list[Label], origin: str, table_folder: Path, headed: bool
) -> dict[str, list[str | None]]:
    written = [row.image for row in rows] + ([] if headed else [row.label for row in rows])
    matcher = _NameMatcher(catalog, root, table_folder, written)
    if not headed:
        rows = _orient(rows, matcher)

    chosen: dict[str, Label] = {}
    spellings: dict[str, Label] = {}
    problems = []
    for row in rows:
        if not (row.image or row.label):
            continue
        images = matcher.match(row.image)
        problem = _label_problem(row, spellings)
        if not images:
            problem = f"no image {row.image!r} in {root}" if row.image else f"{row.label!r} names no image"
        elif len(images) > 1:
            names = " or ".join(image.removeprefix(matcher.root + "/") for image in images[:3])
            problem = f"{row.image!r} could be {names}: give more of its path"
        elif row.label and (earlier := chosen.setdefault(images[0], row)).label != row.label:
            problem = f"{row.image!r} is labelled {row.label!r}, but {earlier.label!r} on {earlier.where}"
        if problem:
            problems.append(f"  {row.where}: {problem}")
    if len(problems) > _LISTED:
        problems[_LISTED:] = [f"  and {len(problems) - _LISTED:,} more"]
    if problems:
        raise InputError("\n".join([f"cannot use {origin}:", *problems]))
    if not chosen:
        raise InputError(f"{origin} labels no image")
    labels = {position: row.label for image, row in chosen.items() for position in matcher.positions[image]}
    return {
        name: [labels.get((name, row)) for row in range(len(each))] for name, each in catalog.splits.items()
    }


def _orient(rows: list[Label], matcher: "_NameMatcher") -> list[Label]:
    """For two columns with no known headers: puts the images first, and drops any header."""
    swapped = [Label(row.where, row.label, row.image) for row in rows]
    rows = max(rows, swapped, key=lambda reading: sum(bool(matcher.match(row.image)) for row in reading))
    first, rest = rows[0], rows[1:]
    # A first row whose image is merely missing has a number or a suffix in its name, or a label seen again.
    looks_like_data = re.search(r"[\d./\\]", first.image) or any(row.label == first.label for row in rest)
    return rows if matcher.match(first.image) or looks_like_data else rest


def _label_problem(row: Label, spellings: dict[str, Label]) -> str | None:
    """Catches what would become a class of its own by accident."""
    if _PLACEHOLDER.fullmatch(row.label):
        return f"{row.label!r} usually means no label: empty the cell, or give the class another name"
    # `a` and `A` are two classes in a set of letters; `cat` and `Cat.`, or `1` and `1.0`, are one.
    key = " ".join(unicodedata.normalize("NFKC", row.label).rstrip(".").split())
    key = key.casefold() if len(key) > 1 else key
    earlier = spellings.setdefault(re.sub(r"^(\d+)[.,]0+$", r"\1", key), row)
    if earlier.label != row.label:
        return f"{row.label!r} is spelt {earlier.label!r} on {earlier.where}"
    return None


class _NameMatcher:
    """Indexes only the images that `written` could mean, so a short table is cheap on a large folder."""

    def __init__(self, catalog: Catalog, root: Path, table_folder: Path, written: Iterable[str]) -> None:
        self.root = _normal(os.path.abspath(root)).rstrip("/")
        # By absolute path. A list of files may hold one twice.
        self.positions: dict[str, list[Position]] = defaultdict(list)
        self._table_folder = _normal(os.path.abspath(table_folder))
        self._exact: dict[str, set[str]] = defaultdict(set)  # By the path from the root.
        self._tails: dict[str, set[str]] = defaultdict(set)  # By each ending of the absolute path.
        self._caseless: dict[str, set[str]] = defaultdict(set)
        wanted = {_normal(name).rpartition("/")[2].casefold() for name in written}
        for split, listing in catalog.splits.items():
            for row, name in enumerate(listing.names):
                name = unicodedata.normalize("NFC", name)
                bare = str(row) if isinstance(listing.originals, Arrays) else posixpath.splitext(name)[0]
                spellings = [each for each in {name, bare} if each.rpartition("/")[2].casefold() in wanted]
                if spellings:
                    image = self._absolute(name)
                    self.positions[image].append((split, row))
                for spelling in spellings:
                    self._exact[spelling].add(image)
                    for tail in _tails(self._absolute(spelling)):
                        self._tails[tail].add(image)
                        self._caseless[tail.casefold()].add(image)

    def _absolute(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.root + "/", os.path.expanduser(name)))

    def match(self, written: str) -> list[str]:
        """The candidates under the strictest reading that has any."""
        name = _normal(os.path.expanduser(written))
        from_table = posixpath.normpath(posixpath.join(self._table_folder, name))
        found = (
            self._exact.get(name)
            or self._tails.get(from_table)
            or self._tails.get(name)
            or self._caseless.get(name.casefold())
        )
        if not found and _ABSOLUTE.match(name):  # Written on another machine, or before a move.
            # A bare file name is not enough: /old/test/1.jpg is not train's 1.jpg.
            tails = (tail for tail in _tails(name) if "/" in tail.strip("/"))
            found = next(filter(None, map(self._tails.get, tails)), None)
        return sorted(found or ())


def _normal(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _tails(path: str) -> Iterator[str]:
    """From the whole path down to its last part."""
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
