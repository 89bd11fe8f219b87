"""What every protocol has."""

from pathlib import Path
from typing import Any, ClassVar

from .._settings import Settings
from ..data import ImageSet
from ..models import Model
from ..training.config import Count, Seed

Scores = dict[str, Any]


class Protocol(Settings, frozen=True, kw_only=True):
    """A protocol's settings, and how it scores a model with them."""

    needs_labels: ClassVar[bool] = True
    needs_bank: ClassVar[bool] = True

    description: str = ""
    unconfirmed: tuple[str, ...] = ()
    seed: Seed = 0
    labels_per_class: Count | None = None
    # False cuts the window from images as they are, as for Places205. None follows the run.
    resize: bool | None = None

    def score(self, model: Model, train: ImageSet, test: ImageSet, workspace: Path | None = None) -> Scores:
        """`model` is in eval mode and stays unchanged. What trains keeps its checkpoints in `workspace`."""
        raise NotImplementedError
