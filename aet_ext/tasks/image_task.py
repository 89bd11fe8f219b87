"""What a task with one answer for a whole image declares. It must define `fit`, `evaluate` and `predict`."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch

from .._support.errors import InputError
from .._support.messages import option
from ..config.schema import Config
from ..inputs.annotations import Annotations, Examples
from ..inputs.inputs import Given, Inputs
from ..inputs.listing import Catalog
from ..predictor import Predictor
from ..report.page import Sections
from ..runs.folder import RunFolder
from . import image_training
from .base import Finding, Suggestion, Task
from .job import Job
from .monitor import Monitor
from .open_run import OpenRun
from .plan import Plan
from .plan.request import Request


class ImageTask(Task[OpenRun]):
    """Its images are read at one size. Methods stand in the order in which they are called."""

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
        for keyword, value in {
            "masks": given.masks,
            "ignore": given.ignore,
            "classes": given.classes or None,
        }.items():
            if value is not None:
                raise InputError(
                    f"{option(keyword)} is for a run that is trained with {option('masks', ...)}"
                )
        return given.find()

    def open(self, folder: RunFolder) -> OpenRun:
        return OpenRun(folder, self)

    def train(self, inputs: Inputs, request: Request[OpenRun], out: Path, device: torch.device) -> None:
        image_training.start(self, inputs, request, out, device)

    def resume(
        self, run: OpenRun, inputs: Inputs, device: torch.device, open_run: Callable[[Path], Any]
    ) -> None:
        image_training.resume(run, inputs, device, open_run)

    def default_method(self, labelled: bool) -> str:
        """What trains the run's own network, if the caller names nothing."""
        return "contrastive-aet"

    def suits_a_head(self, annotations: Annotations, per_class: int | None) -> bool:
        """With nothing pretrained, whether to learn features first and fit a head on them."""
        return False

    def student_method(self, teacher: Predictor) -> str:
        return "feature-student"

    def choose(self, plan: Plan) -> None:
        """Adds to the plan of a network that will be trained, before it is built."""
        return None

    def learns(self, config: Config, annotations: Annotations) -> bool:
        """Whether the run learns from its annotations, so that some must be held out to score it."""
        return len(annotations.rows) > 0

    def adapt(self, plan: Plan, job: Job) -> None:
        """Adds to that plan once the split and the network are there, before the first step."""
        return None

    @abstractmethod
    def fit(self, job: Job) -> Predictor:
        """After the steps, if there are any. It may learn only from `job.pool`, or as `job.split` allows."""

    def estimated_error(self, predictor: Predictor) -> float | None:
        """From 0 to 1, if the fit knows it. With little left to gain, no network is trained."""
        return None

    def describe_fit(self, predictor: Predictor) -> str:
        """What training ends by saying of it, if anything."""
        return ""

    def suggest(self, predictor: Predictor, examples: Examples, count: int) -> list[Suggestion]:
        raise InputError(f"the task {predictor.config.task} cannot suggest images")

    def audit(self, predictor: Predictor, splits: list[Examples]) -> list[Finding]:
        raise InputError(f"the task {predictor.config.task} has no audit")

    def report(self, run: RunFolder, predictor: Predictor, inputs: Inputs) -> Sections:
        """What its report has beside the curves and the settings."""
        return Sections()
