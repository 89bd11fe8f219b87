"""A folder of results that lists what was written into it, so that nothing else is ever written over."""

import json
import os
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

from .._support import messages, processes
from .._support.errors import InputError
from .._support.files import atomic_file
from .._support.messages import option
from ..inputs.discover.walk import PREDICTED
from .output import remove_stale_partials


def on_any_disk(name: str) -> str:
    """Two names that are the same in this form may be one file."""
    return unicodedata.normalize("NFC", name).casefold()


class OwnFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, names: Collection[str], outdated: Collection[str], overwrite: bool) -> None:
        """Before the work: checks that `names` can be written, and removes our own of the `outdated`."""
        problem = None
        if processes.is_first():
            try:
                self._claim(names, outdated, overwrite)
            except InputError as error:
                problem = f"{option('out', self.path)} {error}"
            except OSError as error:
                problem = f"{option('out', self.path)} cannot be written: {error.strerror}"
        if problem := processes.from_first(problem):
            raise InputError(problem)

    @contextmanager
    def new_file(self, name: str) -> Iterator[BinaryIO]:
        """Whole or absent, and listed before it appears."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(self.path / name, f".{os.getpid()}") as file:
            yield file
            file.flush()
            with self._own_list().open("a", encoding="utf-8") as listed:
                listed.write(f"\n{json.dumps([name, _hash(Path(file.name))])}")

    def _claim(self, names: Collection[str], outdated: Collection[str], overwrite: bool) -> None:
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise InputError("is not a folder; name a new one")
        self.path.mkdir(parents=True, exist_ok=True)
        lists = list(self.path.glob(f"{PREDICTED}*"))
        if any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            if not lists:
                raise InputError("is not empty, and no earlier prediction wrote it; name a new folder")
            if not overwrite:
                raise InputError(f"exists already; choose another name, or add {option('overwrite', True)}")
        written: dict[str, set[str]] = {}
        for line in (line for each in lists for line in each.read_bytes().splitlines()):
            with suppress(ValueError, TypeError):  # Blank, or cut short by a full disk.
                name, content = json.loads(line)
                written.setdefault(name, set()).add(content)

        def is_ours(name: str) -> bool:
            return (self.path / name).is_file() and _hash(self.path / name) in written.get(name, ())

        for name in names:
            if os.path.lexists(self.path / name) and not is_ours(name):
                raise InputError(
                    f"holds {name}, which was changed or put there after the last prediction, and is never "
                    "written over; move it away, or name a new folder"
                )
        self._own_list().touch()
        for name in filter(is_ours, outdated):
            (self.path / name).unlink()
        remove_stale_partials(self.path, "**/*")
        if left := sorted(name for name in written.keys() - set(names) if (self.path / name).exists()):
            messages.warn(
                f"{self.path} keeps {len(left):,} files of an earlier prediction, such as {left[0]}"
            )

    def _own_list(self) -> Path:
        """One a process, since a network's disk may mix what several append to one file."""
        return self.path / f"{PREDICTED}{processes.rank() or ''}"


def _hash(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
