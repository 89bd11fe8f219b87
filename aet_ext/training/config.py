"""Everything that decides a run's result. `docs/configuration.md` describes each key."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from .._settings import Settings
from ..data import ImageFormat
from .schedule import NotNegative, Schedule

PRESETS = Path(__file__).parent / "presets"

Count = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Length = Annotated[float, Meta(gt=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]


class Training(Settings, frozen=True, kw_only=True):
    schedule: Schedule
    schedule_for: dict[str, Schedule] = {}
    steps: Count | None = None
    epochs: Length | None = None
    minutes: Length | None = None
    epoch_size: Count | None = None
    batch_size: Count = 64
    labeled_batch_size: Count = 16
    accumulate: Count = 1
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    momentum: Fraction = 0.9
    weight_decay: NotNegative = 5e-4
    precision: Literal["float32", "bfloat16"] = "float32"
    compile: bool = False
    cuda_graph: bool | Literal["auto"] = False
    checkpoint_seconds: NotNegative = 60.0

    def __post_init__(self) -> None:
        if self.steps is None and self.epochs is None and self.minutes is None:
            raise ValueError("give steps, epochs or minutes")


class Images(Settings, frozen=True):
    size: tuple[Count, Count]
    channels: Count
    resize: bool = True
    random_window: bool = False

    def format(self) -> ImageFormat:
        return ImageFormat(*self.size, self.channels, resize=self.resize, random_window=self.random_window)


class Labels(Settings, frozen=True):
    per_class: Count | None = None
    held_out: Fraction = 0.2
    monitor: Fraction = 0.1


class Config(Settings, frozen=True, kw_only=True):
    description: str = ""
    unconfirmed: tuple[str, ...] = ()
    seed: Seed = 0
    # These four hold a class's own arguments, and `build` checks them against its signature.
    model: dict[str, Any]
    backbone: dict[str, Any]
    transform: dict[str, Any] = {}
    preprocessing: dict[str, Any] = {}
    images: Images
    labels: Labels = Labels()
    training: Training
    tensorboard: bool = False

    @property
    def upright(self) -> bool:
        return bool(self.model.get("upright", True))

    @property
    def method_label(self) -> str:
        return f"{self.model['method']}{'' if self.upright else ' --no-up'}"
