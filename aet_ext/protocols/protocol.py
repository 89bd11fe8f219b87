"""What every protocol has."""

import dataclasses
import time
from pathlib import Path
from typing import Any, ClassVar

import torch

from ..config.schema import Count, Seed
from ..config.tables import Settings
from ..features.base import Function, batch_size, device_of
from ..images import ImageFormat, Images
from ..inputs.annotations import Examples
from ..predictor import Predictor

Scores = dict[str, Any]


class Protocol(Settings, frozen=True, kw_only=True):
    """A protocol's settings, and how it scores a predictor with them."""

    needs_labels: ClassVar[bool] = True
    needs_bank: ClassVar[bool] = True

    description: str = ""
    unconfirmed: tuple[str, ...] = ()
    seed: Seed = 0
    labels_per_class: Count | None = None
    # Whether those are the first of each class, and not a seeded draw.
    first_labels: bool = False
    # False cuts the window from images as they are, as for Places205. None follows the run.
    resize: bool | None = None

    def __post_init__(self) -> None:
        if self.labels_per_class and not self.needs_bank:
            raise ValueError("this protocol fits nothing, so labels_per_class does not apply")

    def score(
        self, predictor: Predictor, train: Examples, test: Examples, workspace: Path | None = None
    ) -> Scores:
        """`predictor` stays unchanged. What trains keeps its checkpoints in `workspace`."""
        raise NotImplementedError

    def rivals(self, predictor: Predictor, untrained: Predictor, learned: Examples, test: Examples) -> Scores:
        """Any baselines beside the untrained one. `learned` has the images whose labels the run had."""
        return {}

    def at_the_budget_of(self, scores: Scores) -> "Protocol":
        """This protocol doing exactly as much work as it did for `scores`, whatever the clock says."""
        return self

    def format(self, trained_with: ImageFormat) -> ImageFormat:
        return trained_with if self.resize is None else dataclasses.replace(trained_with, resize=self.resize)

    def estimate_seconds(
        self, predictor: Predictor, sample: Examples, train: int, test: int, seconds: float
    ) -> float:
        """For so many images like the sample, from about `seconds` of timing. The encoder costs the most."""
        each = seconds_per_image(predictor.vectors().compute, sample.images, device_of(predictor), seconds)
        return each * (test + self.needs_bank * train)


def seconds_per_image(function: Function, images: Images, device: torch.device, seconds: float) -> float:
    """On growing batches, up to the usual one, for as long as the next should fit in `seconds`."""
    pixels, size, full = images.read(torch.arange(len(images))), 2, batch_size(images, device)
    while True:
        batch = pixels[torch.arange(size) % len(pixels)]
        for _ in range(2):  # The first call allocates memory and chooses algorithms.
            start = time.perf_counter()
            with torch.no_grad():
                function(batch.to(device)).cpu()
            taken = time.perf_counter() - start
        if size == full or (device.type == "cpu" and taken > seconds / 12):
            return taken / size
        size = min(full, 4 * size) if device.type == "cpu" else full
