"""A stored run of any task: what every command but `train` works on."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

import torch
from torch import nn

from .. import __version__
from .._support import extras, messages
from .._support.errors import InputError, Interrupted, choose
from .._support.messages import how_to_resume, option
from ..config.schema import Config
from ..export.arrays import Embedding
from ..inputs.inputs import Given
from ..report.page import Sections
from ..runs.folder import RunFolder
from ..runs.inputs import RunInputs
from .base import Finding, Suggestion, Task

_FORMAT_OF = {".onnx": "onnx", ".pt": "state-dict", ".pth": "state-dict", ".safetensors": "state-dict"}
T = TypeVar("T")


class StoredRun(ABC):
    """Each network is built when it is first needed, and again only if the run's files have changed."""

    def __init__(self, folder: RunFolder, task: Task[Any]) -> None:
        self.folder, self.task, self.inputs = folder, task, RunInputs(folder, task.read)
        self.path, self.config = folder.path, folder.config
        self._built: dict[str, tuple[object, Any]] = {}

    @abstractmethod
    def model_for_users(self) -> nn.Module:
        """On networks of its own, since the caller may change them."""

    @abstractmethod
    def embed(
        self, given: Given, pool: int | None, device: torch.device, out: Path | None, overwrite: bool
    ) -> Embedding: ...

    @abstractmethod
    def suggest(
        self, given: Given, count: int, device: torch.device, file: BinaryIO | None
    ) -> list[Suggestion]: ...

    @abstractmethod
    def audit(self, given: Given, device: torch.device) -> list[Finding]: ...

    @abstractmethod
    def export(
        self, out: Path, format: str, pool: int | None, unknown: float | None, overwrite: bool
    ) -> list[str]:
        """It returns lines that say how to feed the file."""

    @abstractmethod
    def report(self, given: Given, device: torch.device) -> str: ...

    def warn_if_unfinished(self) -> Self:
        if not self.folder.finished:
            messages.warn(f"{self.path} is not finished: it is at step {self.folder.checkpoints.step():,}")
        return self

    def _check_format(self, out: Path, format: str) -> None:
        if choose(format, ("onnx", "state-dict"), "format") == "onnx":
            extras.require("onnx", option("format", "onnx"))
        if _FORMAT_OF.get(out.suffix.lower(), format) != format:
            raise InputError(
                f"{option('out', out)} is named like another format than {option('format', format)}"
            )

    def _without_images(self) -> Sections:
        data, again = (
            self.folder.record.source.data,
            messages.either("aet report RUN DATA", "run.report(data)"),
        )
        gone = f"{data} is gone" if data else "The images were in memory"
        return Sections(notes=[f"{gone}, so only the curves are shown. Name the images again: {again}"])

    def _unfinished(self) -> list[str]:
        if self.folder.finished:
            return []
        return [
            f"The run is not finished: at step {self.folder.checkpoints.step():,} of {self.config.steps:,}."
        ]

    def _once(self, name: str, build: Callable[[], T]) -> T:
        stamp = self.folder.stamp()
        if name not in self._built or self._built[name][0] != stamp:
            self._built[name] = stamp, build()
        return self._built[name][1]


def written_by(config: Config) -> str:
    library = config.pretrained and config.pretrained.name.partition(":")[0]
    theirs = f", {library} {version(library)}" if library in ("timm", "torchvision") else ""
    return f"aet-ext {__version__}, torch {torch.__version__}{theirs}"


def require_unchanged(run: RunFolder, fingerprint: str, title: str, advice: str) -> None:
    if fingerprint != run.record.fingerprint:
        raise InputError(
            f"the images or labels of {title} have changed since {run.path} began, so it cannot "
            f"resume; {advice}"
        )


def source_of(run: RunFolder, path: str) -> Path:
    """Of the parent or the teacher of a run that has yet to store what it takes from them."""
    if not Path(path).exists():
        raise InputError(f"{run.path} stopped before its first checkpoint, so it needs {path}, which is gone")
    return Path(path)


@contextmanager
def resumable(run: RunFolder) -> Iterator[None]:
    """An interruption inside says how to go on."""
    try:
        yield
    except KeyboardInterrupt as error:
        advice = how_to_resume(run.path, with_data=run.record.source.data is None)
        number = error.signal_number if isinstance(error, Interrupted) else signal.SIGINT
        raise Interrupted(f"{str(error) or 'interrupted'}; go on with: {advice}", number) from None
