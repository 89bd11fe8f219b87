"""The labels, and `labels.csv`, which is replaced whole at each change."""

import csv
import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._support import messages
from .._support.errors import InputError
from .._support.files import atomic_file
from ..export.tables import write_table
from ..inputs.class_names import is_no_label, spelling_key
from ..inputs.inputs import Given, Inputs
from ..inputs.listing import Catalog
from ..inputs.tables.parse import NO_COLUMNS, Columns
from ..inputs.tables.rows import is_missing
from .folder import LABELS, Folder, check_unchanged, new_name, renumbered, stamp


class Labels:
    """A row for each image, the training ones first. Nothing here changes until the disk has it."""

    def __init__(self, folder: Folder, given: Given) -> None:
        """From our own table, then the caller's, then the class folders."""
        self.folder, self.path, record = folder, folder.path / LABELS, folder.record
        self._stamp = stamp(self.path)
        given = replace(given, no_labels=given.no_labels or record.no_labels)
        plain = replace(given, labels=None, columns=NO_COLUMNS)
        by_folders = plain.find()
        theirs = by_folders if given.labels is None else given.find()
        from_folders, offered = _by_name(by_folders), _by_name(theirs)
        # A table may replace the folders' names, which then are no classes.
        self._no_labels = given.no_labels or not from_folders.keys() <= offered.keys()
        self._taken = record.taken
        if given.labels is not None:
            self._taken = hashlib.sha256(repr(offered).encode()).hexdigest()
        catalog, own, has_sides = theirs, {}, True
        if self._stamp:
            offered = {} if self._taken == record.taken else offered
            with self.path.open("rb") as file:
                columns = Columns(group="group" if b",group" in file.readline() else None)
            ours = replace(plain, labels=self.path, columns=columns, no_labels=True, as_given=True).find()
            # A table that says nothing of groups or splits leaves ours as they are.
            says_sides = _sides(theirs) or given.columns.named().keys() & {"group", "split"}
            catalog, own = theirs if says_sides else ours, _by_name(ours)
            if record.data == str(Path(given.images).resolve()):
                _require_images(self.path, own)
            has_sides = _sides(catalog) == _sides(ours) and _names(catalog) == _names(ours)
            if others := [name for name, label in offered.items() if own.get(name, label) != label]:
                messages.warn(
                    f"{len(others):,} of the labels given, such as that of {others[0]}, are not taken in, "
                    f"since {self.path} has others. Correct them in the page"
                )
        from_folders = {} if self._no_labels else from_folders
        found = from_folders | offered | own

        self.inputs = Inputs(plain, lambda _: catalog)
        if not catalog.train:
            raise InputError(f"{self.inputs.title} has no training images; test and val are never trained on")
        self.names = _names(catalog)
        self.rows = {name: row for row, name in enumerate(catalog.train.names)}
        used = set(found.values())
        classes = dict.fromkeys([*record.classes, *sorted(used)])
        # A kill between the table and the record may leave a class's old spelling in the record.
        keys = set(map(spelling_key, used))
        self.classes = tuple(name for name in classes if name in used or spelling_key(name) not in keys)
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers.get(found.get(name, ""), -1) for name in self.names], np.int64)
        self._from_folders, self._sides = from_folders, _sides(catalog)
        self._is_stored = found == own and has_sides

    def open(self) -> None:
        """Once the folder is held."""
        if stamp(self.path) != self._stamp:
            raise InputError(f"{self.path} changed while it was being read: start again")
        if not self._is_stored:
            self._store(self.labels, self.classes)
        self.folder.remember(no_labels=self._no_labels, taken=self._taken, classes=self.classes)

    def of(self, row: int) -> str | None:
        return self.classes[self.labels[row]] if self.labels[row] >= 0 else None

    def row(self, name: str) -> int:
        if name not in self.rows:
            raise InputError(f"there is no image {name!r} among those to label")
        return self.rows[name]

    def label(self, wanted: Mapping[int, str | None]) -> None:
        labels = self.labels.copy()
        for row, name in wanted.items():
            if name is None and self.names[row] in self._from_folders:
                raise InputError(
                    f"{self.names[row]} lies in a class folder, so it has a label. You can give it another"
                )
            labels[row] = -1 if name is None else self.classes.index(name)
        if (labels != self.labels).any():
            self._store(labels, self.classes)

    def add(self, typed: str) -> None:
        classes = (*self.classes, _checked(typed, self.classes))
        self.folder.remember(classes=classes)
        self.classes = classes

    def rename(self, name: str, typed: str) -> str:
        new = _checked(typed, [each for each in self.classes if each != name])
        self._store(self.labels, tuple(new if each == name else each for each in self.classes))
        return new

    def merge(self, name: str, into: str | None) -> None:
        """Into nothing removes a class that has no label."""
        gone, classes = self.classes.index(name), tuple(each for each in self.classes if each != name)
        if into is None and (self.labels == gone).any():
            raise InputError(f"{name!r} has labels, so it can only be merged into another class")
        self._store(np.array([*renumbered(self.classes, name, into), -1])[self.labels], classes)

    def _store(self, labels: np.ndarray, classes: tuple[str, ...]) -> None:
        check_unchanged(self.path, self._stamp)
        if (labels >= 0).any():
            rows = range(len(labels)) if self._sides else np.flatnonzero(labels >= 0).tolist()
            names, numbers, sides = (*classes, ""), labels.tolist(), self._sides.values()
            with atomic_file(self.path) as file:
                lines = ([self.names[n], names[numbers[n]], *(side[n] for side in sides)] for n in rows)
                write_table(file, ["path", "label", *self._sides], lines)
        else:  # A table with no label cannot be read.
            self.path.unlink(missing_ok=True)
        self.labels, self.classes, self._stamp = labels, classes, stamp(self.path)
        self.folder.remember(classes=classes)


def _require_images(table: Path, found: Collection[str]) -> None:
    """A name in a table may mean an image in any subfolder. In our own, it means that its image is gone."""
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        written = {row[0].removeprefix("./") for row in csv.reader(file) if row}
    for name in set(found) - written:
        if gone := next(
            (name[at + 1 :] for at, c in enumerate(name) if c == "/" and name[at + 1 :] in written), None
        ):
            raise InputError(f"{table} labels {gone}, which is gone: bring it back, or delete that row")


def _checked(typed: str, others: Sequence[str]) -> str:
    name = new_name(typed, others)
    if is_no_label(name) or is_missing(name):
        raise InputError(f"in a table, {name!r} means that there is no label: choose another name")
    return name


def _names(catalog: Catalog) -> list[str]:
    return [name for listing in catalog.splits.values() for name in listing.names]


def _by_name(catalog: Catalog) -> dict[str, str]:
    labelled = (listing.subset(listing.annotations.rows) for listing in catalog.splits.values())
    pairs = (zip(each.names, each.annotations.names(), strict=True) for each in labelled)
    return {name: label or "" for some in pairs for name, label in some}


def _sides(catalog: Catalog) -> dict[str, list[str]]:
    """The columns of groups and splits, if a table gave them."""
    sides: dict[str, list[str]] = {role: [] for role in ("group", "split") if catalog.headers.get(role)}
    for split, listing in catalog.splits.items():
        groups, names = listing.annotations.groups, (*listing.annotations.group_names, "")
        if "group" in sides:
            sides["group"] += [""] * len(listing) if groups is None else [names[n] for n in groups.tolist()]
        if "split" in sides:
            sides["split"] += [split] * len(listing)
    return sides
