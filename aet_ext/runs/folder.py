"""The run folder. `docs/using.md` describes its files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import filelock
import msgspec
import torch
from torch import Tensor, nn

from .._support import messages, processes
from .._support.errors import InputError
from .._support.files import PARTIAL, write_atomically
from .._support.messages import how_to_resume, option
from ..config.tables import Settings
from ..engine.checkpoints import Checkpoints
from ..models import Classifier, Model
from .build import build_joined, build_model, build_pool_head, build_pretrained, method_of
from .record import FORMAT_VERSION, Record, StoredSplit, migrate

T = TypeVar("T")

RECORD, SPLIT, LOCK = "run.json", "split.json", ".lock"
PRETRAINED, FITTED = "pretrained.safetensors", "fitted.safetensors"
ANSWERS = "teacher.safetensors"


class _Version(msgspec.Struct):
    format_version: int


class RunFolder:
    """An existing run, finished or not."""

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
        self.record = self._read(RECORD, migrate)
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
    def has_classifier(self) -> bool:
        if self.config.head:
            return len(self.record.classes) > 1
        return issubclass(method_of(self.config), Classifier)

    @property
    def trained(self) -> bool:
        return self.config.frozen or self.checkpoints.step() == self.config.steps

    @property
    def finished(self) -> bool:
        ends_by_fitting = self.config.calibrate or self.config.pool_head or self.config.head is not None
        return self.trained and (not ends_by_fitting or (self.path / FITTED).exists())

    def network(self, *, in_own_units: bool = False) -> Model:
        """What the run's own steps trained."""
        if not self.config.has_network:
            raise InputError(f"{self.path} has no network of its own, only a head on a pretrained one")
        model = build_model(self.config, self.network_classes, in_own_units=in_own_units)
        self.checkpoints.load_weights(model)
        return model.eval()

    def model(self, *, in_own_units: bool = False, fitted: bool = True) -> Model:
        """It takes an `ImageSet`'s batches; or, `in_own_units`, images as their files hold them."""
        config = self.config
        if config.head is None:
            model = self.network(in_own_units=in_own_units)
            if fitted and isinstance(model, Classifier):
                model.logit_scale = float(self.fitted().get("scale", 1))
                if config.pool_head and self.finished:
                    model.pool_head = head = build_pool_head(config, model)
                    self._load(head, self.fitted("pool_head/"), FITTED)
            return model
        if fitted and not self.finished:
            raise InputError(f"{self.path} has no head yet; go on with: {how_to_resume(self.path)}")
        pretrained = None
        if config.pretrained:
            pretrained = build_pretrained(config, fetch=False)
            self._load(pretrained, self.pretrained_weights(), PRETRAINED)
        network = self.network() if config.has_network else None
        joined = build_joined(config, self.record.classes, pretrained, network, in_own_units=in_own_units)
        if fitted:
            self._load(joined, joined.network_state() | self.fitted("model/"), FITTED)
        return joined

    def model_for_use(self, device: torch.device) -> Model:
        """`model` on `device`, with a warning if training has not finished."""
        return self._warning_if_unfinished(self.model().to(device))

    def network_for_use(self) -> Model:
        return self._warning_if_unfinished(self.network())

    def fitted(self, prefix: str = "") -> dict[str, Tensor]:
        """What was fitted after the last step."""
        return self.checkpoints.stored(FITTED, prefix)

    def _warning_if_unfinished(self, model: Model) -> Model:
        if not self.finished:
            messages.warn(f"{self.path} is not finished: it is at step {self.checkpoints.step():,}")
        return model

    def _load(self, module: nn.Module, state: dict[str, Tensor], name: str) -> None:
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(
                f"{self.path / name} does not fit the model that the run describes: {error}"
            ) from None

    def split(self) -> StoredSplit:
        return self._read(SPLIT, lambda stored: msgspec.convert(stored, StoredSplit))

    @property
    def has_split(self) -> bool:
        return (self.path / SPLIT).exists()

    def learned_by_network(self) -> dict[str, str]:
        """The images whose labels have shaped the run's own network, and not only a head."""
        if self.config.head is None or (not self.config.frozen and method_of(self.config).uses_labels):
            return self.split().labeled
        return self.split().inherited()

    def pretrained_weights(self) -> dict[str, Tensor]:
        if not (weights := self.checkpoints.stored(PRETRAINED)):
            raise InputError(f"{self.path / PRETRAINED} is missing")
        return weights

    def teacher_answers(self) -> Tensor:
        if not (stored := self.checkpoints.stored(ANSWERS)):
            raise InputError(f"{self.path / ANSWERS} is missing")
        return stored["answers"]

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
