"""The masks, and `masks/`, in which a file is replaced whole at each stroke."""

import hashlib
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from .._support import messages
from .._support.errors import InputError, reading
from .._support.files import PARTIAL, write_atomically
from .._support.messages import option
from ..images.originals import Files
from ..images.windows import NOT_MARKED
from ..inputs.class_names import spelling_key
from ..inputs.inputs import Given, Inputs
from ..inputs.masks import Marks, find_masks
from ..inputs.masks.legend import NO_CLASS
from ..inputs.masks.names import find_names
from ..inputs.masks.pairing import Finder, Place
from .desk import colours
from .folder import MASKS, Folder, check_unchanged, new_name, renumbered, stamp
from .strokes import Painting

_NAMES = "classes.txt"
_SUFFIXES = (".png", ".tif")
_CLUTTER = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


class Masks:
    """By the place of their image among the training ones. Nothing here changes until the disk has it."""

    def __init__(self, folder: Folder, given: Given) -> None:
        self.folder, self.path, self._given = folder, folder.path / MASKS, given
        self._new, self._old = (folder.path / f".{MASKS}.{age}" for age in ("new", "old"))
        if given.labels is not None or given.columns.named():
            raise InputError(
                f"{option('labels')} gives each image one class, so it does not go with painting"
            )
        if folder.path.resolve().is_relative_to(given.images.resolve()):
            raise InputError(
                f"{option('out', folder.path)} lies among the images, so its masks would be taken for some: "
                "choose a folder outside"
            )
        self.inputs = Inputs(given if given.masks is not None else replace(given, classes=()), find_masks)
        listing = self.inputs.catalog.train
        if not isinstance(listing.originals, Files) or not listing:
            raise InputError(f"painting needs files of images to train on, and {self.inputs.title} has none")
        self._files, self.names = listing.originals, list(listing.names)
        self.rows = {name: row for row, name in enumerate(self.names)}
        self._stems = [str(PurePosixPath(self._files.relative(row)).with_suffix("")) for row in listing.rows]
        self.classes: tuple[str, ...] = ()
        self.paintings: dict[int, Painting] = {}
        self._suffixes: dict[int, str] = {}
        self._stamps: dict[Path, tuple[int, int] | None] = {}

    def open(self) -> None:
        """Once the folder is held."""
        self._tidy()
        if (self.path / _NAMES).exists():
            self.classes = find_names((), [self.path]).classes
        rows = {stem: row for row, stem in enumerate(self._stems)}
        for path in sorted(self.path.rglob("*")):
            if path.suffix == PARTIAL:
                path.unlink()
            elif path.suffix in _SUFFIXES and not path.name.startswith("."):
                if (row := rows.get(path.relative_to(self.path).with_suffix("").as_posix())) is None:
                    raise InputError(
                        f"the mask {path} has no image in {self.inputs.title}: move the mask away"
                    )
                self.paintings[row], self._suffixes[row] = Painting.load(path), path.suffix
                with reading(path, "a mask of class numbers"):
                    if self.paintings[row].counts[len(self.classes) :].any():
                        raise ValueError(f"it has more classes than {self.path / _NAMES} names")
        self._stamp_all()
        if self._given.masks is not None:
            self._take_in()

    def row(self, name: str) -> int:
        if name not in self.rows:
            raise InputError(f"there is no image {name!r} among those to paint")
        return self.rows[name]

    def namesake(self, row: int) -> str | None:
        """Another image that this one's mask would fit as well, so that training could not pair them."""
        mask = Place.of(self.path / f"{self._stems[row]}.png", self.path, "")
        return next((self.names[other] for other in self._finder.rows(mask) if other != row), None)

    def paint(self, row: int, painting: Painting) -> None:
        self._tidy()
        check_unchanged(path := self._file(self.path, row, painting), self._stamps.get(path))
        if painting.blocks:
            self._write(self.path, row, painting)
        else:
            path.unlink(missing_ok=True)
        self._stamps[path] = stamp(path)
        self.paintings = {at: each for at, each in (self.paintings | {row: painting}).items() if each.blocks}

    def add(self, typed: str) -> None:
        self._name(_with_name(self.classes, len(self.classes), typed))

    def rename(self, name: str, typed: str) -> str:
        self._name(_with_name(self.classes, at := self.classes.index(name), typed))
        return self.classes[at]

    def merge(self, name: str, into: str | None) -> None:
        """Into nothing removes a class that has no marks."""
        if into is None and any(each.counts[self.classes.index(name)] for each in self.paintings.values()):
            raise InputError(f"{name!r} has marks, so it can only be merged into another class")
        numbers = renumbered(self.classes, name, into)
        paintings = {row: each.renumbered(numbers) for row, each in self.paintings.items()}
        self._replace_all(paintings, tuple(each for each in self.classes if each != name))

    @cached_property
    def _finder(self) -> Finder:
        files, rows = self._files, self.inputs.catalog.train.rows
        return Finder([Place.of(Path(files.path(row)), files.root, "") for row in rows])

    def _take_in(self) -> None:
        """For the images that have no mask of ours."""
        catalog, classes = self.inputs.catalog, self.classes
        marks = catalog.train.annotations
        assert isinstance(marks, Marks) and marks.legend is not None
        taken = hashlib.sha256(marks.checksums.numpy().tobytes()).hexdigest()
        if taken == self.folder.record.taken:
            return
        numbers = [-1] * len(marks.legend.classes)
        for number in marks.legend.used:
            keys, name = list(map(spelling_key, classes)), marks.legend.classes[number]
            if NO_CLASS.fullmatch(name):
                continue
            numbers[number] = keys.index(spelling_key(name)) if spelling_key(name) in keys else len(classes)
            classes = classes if numbers[number] < len(classes) else _with_name(classes, len(classes), name)
        theirs = {
            row: mask
            for row in marks.rows.tolist()
            if row not in self.paintings and (mask := marks.mask(row))
        }
        if kept := [row for row in marks.rows.tolist() if row in self.paintings]:
            messages.warn(
                f"{len(kept):,} of the masks given, such as that of {self.names[kept[0]]}, are not taken in, "
                f"since {self.path} has masks of those images already"
            )
        if any(mask.has_objects for mask in theirs.values()):
            messages.warn(
                "the copies of these masks keep the classes, but do not tell touching objects apart"
            )
        if others := [
            name for name, each in catalog.splits.items() if name != "train" and len(each.annotations.rows)
        ]:
            messages.warn(
                f"the masks of {' and '.join(others)} are not copied, since those are never trained on"
            )
        copies = {row: Painting.of(mask).renumbered(numbers) for row, mask in theirs.items()}
        self._replace_all(
            {row: each for row, each in copies.items() if each.blocks} | self.paintings, classes
        )
        self.folder.remember(taken=taken)

    def _replace_all(self, paintings: Mapping[int, Painting], classes: tuple[str, ...]) -> None:
        """In another folder first, since numbers and names must change together."""
        self._tidy()
        for path in self.path.rglob("*"):
            if path in self._stamps:
                check_unchanged(path, self._stamps[path])
            elif path.is_file() and not _CLUTTER.fullmatch(path.name):
                raise InputError(f"this writes {self.path} anew, and would lose {path}: move that file away")
        self._new.mkdir()
        for row, painting in paintings.items():
            self._write(self._new, row, painting)
        _write_names(self._new, classes)
        with suppress(FileNotFoundError):
            self.path.rename(self._old)
        self._new.rename(self.path)
        self.paintings, self.classes = dict(paintings), classes
        self._stamp_all()
        shutil.rmtree(self._old, ignore_errors=True)

    def _stamp_all(self) -> None:
        files = [self._file(self.path, row, painting) for row, painting in self.paintings.items()]
        self._stamps = {path: stamp(path) for path in (self.path / _NAMES, *files)}

    def _tidy(self) -> None:
        """After a `_replace_all` that did not end."""
        if self._old.exists() and not self.path.exists():
            self._old.rename(self.path)
        for left in (self._new, self._old):
            shutil.rmtree(left, ignore_errors=True)

    def _file(self, folder: Path, row: int, painting: Painting) -> Path:
        return folder / (self._stems[row] + self._suffixes.get(row, painting.suffix))

    def _write(self, folder: Path, row: int, painting: Painting) -> None:
        (path := self._file(folder, row, painting)).parent.mkdir(parents=True, exist_ok=True)
        # With colours to spare, so that a class has one colour in every file, whenever that was written.
        write_atomically(path, painting.encoded(colours(NOT_MARKED), path.suffix))

    def _name(self, classes: tuple[str, ...]) -> None:
        self._tidy()
        check_unchanged(path := self.path / _NAMES, self._stamps[path])
        self.path.mkdir(exist_ok=True)
        _write_names(self.path, classes)
        self.classes, self._stamps[path] = classes, stamp(path)


def _write_names(folder: Path, classes: Sequence[str]) -> None:
    if classes:
        write_atomically(folder / _NAMES, "".join(f"{name}\n" for name in classes).encode())


def _with_name(classes: tuple[str, ...], place: int, typed: str) -> tuple[str, ...]:
    name = new_name(typed, [each for at, each in enumerate(classes) if at != place])
    if place >= NOT_MARKED:
        raise InputError(f"masks can have at most {NOT_MARKED} classes")
    if NO_CLASS.fullmatch(name):
        raise InputError(f"among masks, {name!r} means that a pixel has no class: choose another name")
    if set(name) & set(",;") or name.startswith("#") or find_names((name,), []).classes != (name,):
        raise InputError(
            f"{_NAMES} would not read {name!r} as one name. Leave out any commas, quotes or numbering"
        )
    return (*classes[:place], name, *classes[place + 1 :])
