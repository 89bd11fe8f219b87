"""The run folder. `docs/using.md` describes its files."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec
from torch import Tensor

from .._support import processes
from .._support.errors import InputError
from .._support.files import PARTIAL, write_atomically
from .._support.messages import how_to_resume, option
from .._support.tensors import holds, read_tensors, write_tensors
from ..config.tables import Settings
from ..training.checkpoints import WEIGHTS, Checkpoints
from .migrations import ends_by_fitting, migrate_fitted, migrate_record
from .record import FORMAT_VERSION, Record, StoredSplit

T = TypeVar("T")

RECORD, SPLIT, LOCK = "run.json", "split.json", ".lock"
PRETRAINED, FITTED = "pretrained.safetensors", "fitted.safetensors"
ANSWERS, FIRST = "teacher.safetensors", "first.safetensors"


class _Version(msgspec.Struct):
    format_version: int


class RunFolder:
    """The files of an existing run, finished or not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / RECORD).is_file():
            raise InputError(
                f"{path} is not a run: " + (f"it has no {RECORD}" if path.exists() else "no such folder")
            )
        version = self._read(RECORD, lambda stored: msgspec.convert(stored, _Version)).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} is in the newer run format {version} (ours is {FORMAT_VERSION}); upgrade aet-ext"
            )
        self.record = self._read(RECORD, migrate_record)
        self.config = self.record.config
        self.checkpoints = Checkpoints(path)

    @classmethod
    def create(cls, path: Path, record: Record) -> "RunFolder":
        """Call in every process, while holding the folder's `lock`."""
        if processes.is_first():
            require_unused(path)
            _write(path / RECORD, record)
        processes.from_first("the record is written")
        return cls(path)

    @property
    def network_classes(self) -> tuple[str, ...]:
        """Those that the run's own network was built for, which under a new head may not be the run's."""
        return self.record.network_classes or self.record.classes

    @property
    def trained(self) -> bool:
        return self.config.frozen or self.checkpoints.step() == self.config.steps

    @property
    def finished(self) -> bool:
        return self.trained and ((self.path / FITTED).exists() or not ends_by_fitting(self.record))

    def stamp(self) -> list[tuple[int, int, int]]:
        """It changes whenever a file of weights does."""
        files = (self.path / name for name in (WEIGHTS, PRETRAINED, FITTED, FIRST))
        return [
            (each.st_ino, each.st_size, each.st_mtime_ns)
            for each in map(Path.stat, filter(Path.exists, files))
        ]

    def tensors(self, name: str) -> dict[str, Tensor]:
        if not (self.path / name).exists():
            raise InputError(f"{self.path / name} is missing")
        return read_tensors(self.path / name)[0]

    def fitted(self) -> dict[str, Tensor]:
        """What was fitted after the last step, if anything."""
        return migrate_fitted(self.tensors(FITTED)) if (self.path / FITTED).exists() else {}

    def share(
        self, name: str, tensors: Mapping[str, Tensor], parent: "RunFolder | None", step: int = 0
    ) -> None:
        """Stores weights that never change, as a hard link if the parent or a run beside this one has them.

        They then take no more disk, and each run stays whole when the other is moved, copied or deleted.
        """
        path, owner = self.path / name, self.path.stat().st_uid
        path.unlink(missing_ok=True)
        for other in [
            *([parent.path / name] if parent else []),
            *self.path.absolute().parent.glob(f"*/{name}"),
        ]:
            with suppress(OSError):  # It lies on another disk, or this one has no links.
                if other.stat().st_uid == owner and holds(other, tensors):
                    return path.hardlink_to(other.resolve())
        write_tensors(path, tensors, step=step)

    def split(self) -> StoredSplit:
        return self._read(SPLIT, lambda stored: msgspec.convert(stored, StoredSplit))

    @property
    def has_split(self) -> bool:
        return (self.path / SPLIT).exists()

    def store_split(self, split: StoredSplit) -> None:
        _write(self.path / SPLIT, split)

    def _read(self, name: str, convert: Callable[[Any], T]) -> T:
        try:
            return convert(msgspec.json.decode((self.path / name).read_bytes()))
        except (FileNotFoundError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{self.path / name} is damaged: {error}") from None


def require_unused(path: Path) -> None:
    if (path / RECORD).exists():
        raise InputError(
            f"{option('out', path)} is a run already; choose another, or go on with: {how_to_resume(path)}"
        )
    if path.exists() and (not path.is_dir() or set(os.listdir(path)) - {LOCK, RECORD + PARTIAL}):
        raise InputError(f"{option('out', path)} exists and is not an empty folder")


@contextmanager
def lock(folder: Path) -> Iterator[None]:
    """Keeps other writers out. The system lets go of it when the process dies, however it dies."""
    if not processes.is_first():
        yield
        return
    held = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another process") from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        for left in folder.glob(f"*{PARTIAL}"):  # By a writer that was killed.
            left.unlink(missing_ok=True)
        yield
    finally:
        held.release()


def _write(path: Path, content: Settings) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")
