"""The run folder. `docs/runs.md` describes its format."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec
import torch

from .._support import messages, processes
from .._support.errors import InputError
from .._support.files import PARTIAL, write_atomically
from ..config.schema import Config
from ..config.tables import Settings
from ..engine.checkpoints import Checkpoints
from ..models import Model
from .build import build_model

T = TypeVar("T")

FORMAT_VERSION = 1
RECORD, SPLIT, LOCK = "run.json", "split.json", ".lock"


class Source(Settings, frozen=True):
    """Where a run's inputs were. Only resuming and reports go back to them."""

    data: str
    labels: str | None = None
    start_from: str | None = None
    skip_bad: bool = False


class Record(Settings, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    written_by: str
    config: Config
    classes: tuple[str, ...]
    source: Source
    fingerprint: str


class StoredSplit(Settings, frozen=True):
    """Image names, each with a digest of its content, by which it is known again wherever it has moved."""

    labeled: dict[str, str] = {}
    held_out: dict[str, str] = {}
    monitor: tuple[str, ...] = ()


class _Version(msgspec.Struct):
    format_version: int


class Run:
    """An existing run, finished or not."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / RECORD).is_file():
            raise InputError(
                f"{folder} is not a run: " + (f"it has no {RECORD}" if folder.exists() else "no such folder")
            )
        version = self._read(RECORD, _Version).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} is in the newer run format {version} (ours is {FORMAT_VERSION}); upgrade aet-ext"
            )
        self.record = self._read(RECORD, Record)
        self.config = self.record.config
        self.checkpoints = Checkpoints(folder)

    @classmethod
    def create(cls, folder: Path, record: Record) -> "Run":
        """Call while holding the folder's `lock`."""
        require_unused(folder)
        _write(folder / RECORD, record)
        return cls(folder)

    @property
    def finished(self) -> bool:
        return self.checkpoints.step() == self.config.training.steps

    def model(self) -> Model:
        model = build_model(self.config, self.record.classes)
        self.checkpoints.load_weights(model)
        return model.eval()

    def model_for_use(self, device: torch.device) -> Model:
        """`model` on `device`, with a note if training has not finished."""
        model = self.model().to(device)
        if not self.finished:
            messages.note(f"{self.folder} is not finished: it is at step {self.checkpoints.step():,}")
        return model

    def split(self) -> StoredSplit:
        return self._read(SPLIT, StoredSplit)

    def store_split(self, split: StoredSplit) -> None:
        _write(self.folder / SPLIT, split)

    def _read(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode((self.folder / name).read_bytes(), type=kind)
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise InputError(f"{self.folder / name} is damaged: {error}") from None


def load(run: str | os.PathLike[str]) -> Model:
    """A run's model, on the CPU, in eval mode, with its own preprocessing. No pickled code is run."""
    return Run(Path(run)).model()


def require_unused(folder: Path) -> None:
    if (folder / RECORD).exists():
        raise InputError(
            f"--out {folder} is a run already; choose another, or go on with: aet train --resume {folder}"
        )
    if folder.exists() and (not folder.is_dir() or set(os.listdir(folder)) - {LOCK, RECORD + PARTIAL}):
        raise InputError(f"--out {folder} exists and is not an empty folder")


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
        yield
    finally:
        held.release()


def _write(path: Path, content: Settings) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")
