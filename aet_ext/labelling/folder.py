"""The folder that the page writes to, and what it remembers beside the annotations."""

import os
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from .._support.errors import InputError, reading
from .._support.files import PARTIAL, write_atomically
from .._support.messages import option
from ..inputs.class_names import spelling_key
from ..runs.folder import LOCK, lock

RECORD, LABELS, MASKS = "labelling.json", "labels.csv", "masks"
_LONGEST_NAME = 100


class Record(msgspec.Struct, frozen=True):
    """Attributes:
    id: By which a browser knows the changes that it could not save.
    port: The last one. It is tried first, since a browser keeps those changes by the port.
    classes: In the order of their keys, with those that have no label yet.
    no_labels: Whether the names of the images' folders are not their classes.
    taken: A hash of the annotations that were last taken in, so that they are taken in once.
    named: The classes that a command has named, so that it does not bring back one that was renamed.
    data: Where the images last were.
    """

    paint: bool
    id: str
    port: int = 0
    classes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    no_labels: bool = False
    taken: str = ""
    named: tuple[str, ...] = ()
    data: str = ""


class Folder:
    def __init__(self, path: Path, paint: bool) -> None:
        """It writes nothing yet, so that a fault in the input leaves no folder behind."""
        self.path = path.absolute()
        if (path / RECORD).exists():
            with reading(path / RECORD, "the record of a labelling"):
                self.record = msgspec.json.decode((path / RECORD).read_bytes(), type=Record)
        elif path.exists() and (not path.is_dir() or set(os.listdir(path)) - {LOCK, RECORD + PARTIAL}):
            raise InputError(
                f"{option('out', path)} exists and is not an empty folder. Choose a new one. To start from "
                f"annotations that you have, add {option('labels', ...)} or {option('masks', ...)}"
            )
        else:
            self.record = Record(paint, secrets.token_hex(8))
        if paint and not self.record.paint:
            raise InputError(f"{option('out', path)} holds labels, and not masks: choose another folder")

    def check_images(self, data: Path) -> str:
        """Their place, to remember. They may move, but their namesakes must not get their labels."""
        now, before = data.resolve(), Path(self.record.data)
        is_related = now.is_relative_to(before) or before.is_relative_to(now)
        both_exist = self.record.data and before.exists() and now.exists()
        if both_exist and not is_related and not before.samefile(now):
            flag, name = ("masks", MASKS) if self.record.paint else ("labels", LABELS)
            raise InputError(
                f"{option('out', self.path)} belongs to the images in {before}, and not {data}: choose "
                f"another folder. If these are copies of those, add {option(flag, self.path / name)}"
            )
        return os.fsencode(now).decode(errors="replace")

    @contextmanager
    def held(self) -> Iterator[None]:
        with lock(self.path):
            if not (self.path / RECORD).exists():
                self._write(self.record)
            yield

    def remember(self, **changes: object) -> None:
        if (record := msgspec.structs.replace(self.record, **changes)) != self.record:
            self._write(record)
            self.record = record

    def _write(self, record: Record) -> None:
        write_atomically(self.path / RECORD, msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def stamp(path: Path) -> tuple[int, int] | None:
    """It differs once another program has written the file."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, known: tuple[int, int] | None) -> None:
    if stamp(path) != known:
        raise OSError(f"another program has changed {path}. Stop the command and start it again")


def new_name(typed: str, others: Sequence[str]) -> str:
    """A class's name as it will be read back, if it can stand beside the `others`."""
    name = unicodedata.normalize("NFC", typed).strip()
    if not 0 < len(name) <= _LONGEST_NAME or any(
        unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in name
    ):
        raise InputError(
            f"a class needs a name of 1 to {_LONGEST_NAME} characters on one line, not {typed!r}"
        )
    if twin := next((each for each in others if spelling_key(each) == spelling_key(name)), None):
        raise InputError(f"there is a class {twin!r} already")
    return name


def renumbered(classes: Sequence[str], gone: str, into: str | None) -> list[int]:
    """Each class's number once one has been merged into another, or removed."""
    left = [name for name in classes if name != gone]
    return [left.index(name) if name != gone else left.index(into) if into else -1 for name in classes]
