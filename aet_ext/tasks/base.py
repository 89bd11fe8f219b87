"""What a task declares. It must define `fit`, `evaluate` and `predict`; the rest has defaults."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch

from .._support.errors import InputError
from ..config.schema import Config
from ..config.tables import Table
from ..inputs.annotations import Annotations, Examples
from ..inputs.inputs import Given, Inputs
from ..inputs.listing import Catalog
from ..predictor import Predictor
from ..protocols.protocol import Scores
from ..report.page import Sections
from ..runs.folder import RunFolder
from .monitor import Monitor

if TYPE_CHECKING:
    from .job import Job
    from .open_run import OpenRun
    from .plan import Plan


@dataclass(frozen=True)
class Suggestion:
    """An image to annotate. `predicted` is what the annotations so far point to, if anything."""

    path: str
    predicted: str
    group: str = ""


@dataclass(frozen=True)
class Finding:
    """One suspect image. Within a kind of `finding`, a higher `score` is more suspect."""

    finding: Literal["label", "duplicate", "outlier"]
    path: str
    score: float
    detail: str
    copy_of: str = ""


class Task(ABC):
    """It holds no state. Its methods stand in the order in which training, and then a run, call them."""

    # What a run's `fitted.safetensors` is loaded as, and what watches its own network train.
    predictor: ClassVar[type[Predictor]] = Predictor
    monitor: ClassVar[type[Monitor]] = Monitor
    # Whether `fit` scores a head by cross-validation, so that no annotation need be held out from it.
    cross_validates: ClassVar[bool] = False

    def read(self, given: Given) -> Catalog:
        """The images and their annotations, for every command. `given.labels` may be None.

        `given.find()` reads a table's label column as names of classes. A task with other annotations puts
        them in a subclass of `Annotations`, and gives annotated rows the label 0 of one stand-in class.
        """
        return given.find()

    def default_method(self, labelled: bool) -> str:
        """What trains the run's own network, if the caller names nothing."""
        return "contrastive-aet"

    def suits_a_head(self, annotations: Annotations, per_class: int | None) -> bool:
        """With nothing pretrained, whether to learn features first and fit a head on them."""
        return False

    def student_method(self, teacher: Predictor) -> str:
        return "feature-student"

    def choose(self, plan: "Plan") -> None:
        """Adds to the plan of a network that will be trained, before it is built."""
        return None

    def learns(self, config: Config, annotations: Annotations) -> bool:
        """Whether the run learns from its annotations, so that some must be held out to score it."""
        return len(annotations.rows) > 0

    def adapt(self, plan: "Plan", job: "Job") -> None:
        """Adds to that plan once the split and the network are there, before the first step."""
        return None

    @abstractmethod
    def fit(self, job: "Job") -> Predictor:
        """After the steps, if there are any. It may learn only from `job.pool`, or as `job.split` allows."""

    def estimated_error(self, predictor: Predictor) -> float | None:
        """From 0 to 1, if the fit knows it. With little left to gain, no network is trained."""
        return None

    def describe_fit(self, predictor: Predictor) -> str:
        """What training ends by saying of it, if anything."""
        return ""

    @abstractmethod
    def evaluate(
        self, run: "OpenRun", given: Given, device: torch.device, protocol: str | None, changes: list[Table]
    ) -> Scores:
        """Plain values, as JSON has them. `changes` are the caller's settings for `protocol`.

        `protocols.scored_split`, given `run.inputs.to_score(given)`, says what can be scored honestly. With
        no `given.images`, it is asked about the run's own.
        """

    def describe_scores(self, scores: Scores) -> str:
        return "\n".join(f"{key}: {value}" for key, value in scores.items())

    @abstractmethod
    def predict(self, run: "OpenRun", request: "PredictRequest", device: torch.device) -> Any:
        """An object with `paths` and their answers, for the images of `run.inputs.find`.

        It writes them to any `request.out`, with `export.output.new_file` and `export.tables.write_table`.
        Here and in `evaluate`, a task refuses the options that it does not use.
        """

    def describe_prediction(self, prediction: Any) -> str:
        return f"{len(prediction.paths):,} rows"

    def summarise(self, prediction: Any) -> dict[str, Any]:
        """What `predict --json` prints."""
        return {"images": len(prediction.paths)}

    def suggest(self, predictor: Predictor, examples: Examples, count: int) -> list[Suggestion]:
        raise InputError(f"the task {predictor.config.task} cannot suggest images")

    def audit(self, predictor: Predictor, splits: list[Examples]) -> list[Finding]:
        raise InputError(f"the task {predictor.config.task} has no audit")

    def report(self, run: RunFolder, predictor: Predictor, inputs: Inputs) -> Sections:
        """What its report has beside the curves and the settings."""
        return Sections()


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
