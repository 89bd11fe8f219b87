"""What every task declares, and what the commands hand to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import torch

from .._support.errors import InputError
from ..config.tables import Table
from ..inputs.inputs import Given, Inputs
from ..inputs.listing import Catalog
from ..protocols.protocol import Scores
from ..runs.folder import RunFolder

if TYPE_CHECKING:
    from .live import Live
    from .plan.request import Request
    from .stored_run import StoredRun

R = TypeVar("R", bound="StoredRun")


@dataclass(frozen=True)
class Suggestion:
    """An image to annotate. `predicted` is what the annotations so far point to, if anything."""

    path: str
    predicted: str
    group: str = ""
    place: tuple[int, int] | None = None  # The (x, y) to look at, if that matters.


@dataclass(frozen=True)
class Finding:
    """One suspect image. Within a kind of `finding`, a higher `score` is more suspect."""

    finding: Literal["label", "duplicate", "outlier"]
    path: str
    score: float
    detail: str
    copy_of: str = ""


class Task(ABC, Generic[R]):
    """It holds no state. One with an answer for each whole image is an `ImageTask`."""

    def claims(self, given: Given) -> bool:
        """Whether those annotations are of its kind alone, so that no one need name the task."""
        return False

    @abstractmethod
    def read(self, given: Given) -> Catalog:
        """The images and their annotations, if there are any, for every command."""

    @abstractmethod
    def open(self, folder: RunFolder) -> R:
        """The run, with the commands that are not below."""

    @abstractmethod
    def train(self, inputs: Inputs, request: "Request[R]", out: Path, device: torch.device) -> None:
        """Makes a finished run. A fault in what was given leaves no folder behind."""

    @abstractmethod
    def resume(self, run: R, inputs: Inputs, device: torch.device, open_run: Callable[[Path], Any]) -> None:
        """Finishes a run whose lock is held. `open_run` opens its parent or its teacher."""

    @abstractmethod
    def evaluate(
        self, run: R, given: Given, device: torch.device, protocol: str | None, changes: list[Table]
    ) -> Scores:
        """Plain values, as JSON has them. `changes` are the caller's settings for `protocol`.

        `protocols.scored_split`, given `run.inputs.to_score(given)`, says what can be scored honestly. With
        no `given.images`, it is asked about the run's own.
        """

    def describe_scores(self, scores: Scores) -> str:
        return "\n".join(f"{key}: {value}" for key, value in scores.items())

    @abstractmethod
    def predict(self, run: R, request: "PredictRequest", device: torch.device) -> Any:
        """An object with `paths` and their answers, for the images of `run.inputs.find`.

        It writes them to any `request.out`, with `export.output.new_file` and `export.tables.write_table`.
        Here and in `evaluate`, a task refuses the options that it does not use.
        """

    def describe_prediction(self, prediction: Any) -> str:
        return f"{len(prediction.paths):,} rows"

    def summarise(self, prediction: Any) -> dict[str, Any]:
        """What `predict --json` prints."""
        return {"images": len(prediction.paths)}

    def live(self, inputs: Inputs, pretrained: bool | None, device: torch.device) -> "Live":
        """What learns from the training images' annotations while they are being made."""
        raise InputError("this task has no page to annotate in")


@dataclass(frozen=True)
class PredictRequest:
    """The arguments of `Run.predict`. `examples` is None unless the caller gave some, or labels."""

    images: Given
    examples: Given | None
    out: Path | None
    overwrite: bool
    details: bool
    unknown: float | None = None
    sort_into: Path | None = None
    heatmaps: Path | None = None
    objects: bool = False
