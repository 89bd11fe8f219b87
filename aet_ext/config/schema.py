"""Everything that decides a run's result. `docs/training.md` describes each key."""

import itertools
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from .._support.messages import option
from ..images import ImageFormat, ValueRange
from .tables import Settings

NotNegative = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
DeepType = Literal[
    "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]
Seed = Annotated[int, Meta(ge=0)]
BatchSize = Annotated[int, Meta(ge=1, le=65536)]
Positive = Annotated[float, Meta(gt=0)]
Length = Annotated[float, Meta(gt=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]

POOL_SIZE = 10_000  # The most images that a head learns from.


class Phase(Settings, frozen=True):
    """`rate` from `start` on; with `end_rate`, a straight line to that value at the phase's end."""

    start: NotNegative
    rate: NotNegative
    end_rate: NotNegative | None = None


class Schedule(Settings, frozen=True):
    """Phases laid out over `length`, usually the paper's epochs. A run of another length stretches them."""

    phases: tuple[Phase, ...]
    length: Annotated[float, Meta(gt=0)] = 1.0

    def __post_init__(self) -> None:
        edges = [phase.start for phase in self.phases] + [self.length]
        if edges[0] != 0 or any(a >= b for a, b in itertools.pairwise(edges)):
            raise ValueError(f"phases must start at 0, rise, and stay below length; got {edges}")

    def rate(self, step: int, steps: int) -> float:
        """The rate for step number `step`, counted from 0, of `steps`."""
        position = step * self.length / steps
        ends = [phase.start for phase in self.phases[1:]] + [self.length]
        phase, end = next(
            (phase, end) for phase, end in zip(self.phases, ends, strict=True) if position < end
        )
        if phase.end_rate is None:
            return phase.rate
        return phase.rate + (phase.end_rate - phase.rate) * (position - phase.start) / (end - phase.start)


class Training(Settings, frozen=True, kw_only=True):
    schedule: Schedule
    schedule_for: dict[str, Schedule] = {}
    steps: Count | None = None
    epochs: Length | None = None
    minutes: Length | None = None
    epoch_size: Count | None = None
    batch_size: BatchSize = 64
    labeled_batch_size: BatchSize = 16
    accumulate: Count = 1
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    momentum: Fraction = 0.9
    weight_decay: NotNegative = 5e-4
    # A factor on the learning rate of batch norm's biases.
    bias_rate: Positive = 1.0
    # Muon orthogonalises this many of a layer's filters at a time, which is cheaper. By default, all.
    muon_rows: Count | None = None
    precision: Literal["float32", "bfloat16"] = "float32"
    # Whether a CPU takes fewer threads while it is busy with other programs, which changes the rounding.
    give_way: bool = False
    compile: bool = False
    cuda_graph: bool | Literal["auto"] = False
    checkpoint_seconds: NotNegative = 60.0

    def __post_init__(self) -> None:
        if self.steps is None and self.epochs is None and self.minutes is None:
            raise ValueError("give steps, epochs or minutes")


class ImageSettings(Settings, frozen=True):
    size: tuple[Count, Count]
    channels: Count
    resize: bool = True
    random_window: bool = False
    # Whether an image of another shape is padded to this one, and not cut.
    whole: bool = False
    # The channels to keep, counted from 1, of images that have `band_count`. All of them by default.
    bands: tuple[Count, ...] = ()
    band_count: Count | None = None
    # For images of a `dtype` other than uint8: the values that become 0 and 1, as `ValueRange` says.
    dtype: DeepType | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    fill: tuple[float, ...] = ()
    no_data: float | None = None
    # The level of grey that shows through transparency. By default white, unless that hides the pictures.
    background: Annotated[int, Meta(ge=0, le=255)] | None = None
    # The rules that files are read by, if not today's. Only a migration sets it.
    reader: str = ""

    def format(self) -> ImageFormat:
        return ImageFormat(
            *self.size,
            self.channels,
            resize=self.resize,
            random_window=self.random_window,
            whole=self.whole and self.resize and not self.random_window,
            bands=self.bands,
            band_count=self.band_count,
            range=ValueRange(self.low, self.high, self.fill, self.dtype, self.no_data)
            if self.dtype
            else None,
            background=255 if self.background is None else self.background,
            reader=self.reader,
        )


class LabelSettings(Settings, frozen=True):
    per_class: Count | None = None
    # Whether those are the first of each class, and not a seeded draw.
    first: bool = False
    held_out: Fraction = 0.2
    monitor: Fraction = 0.1
    # Whether an image keeps its side when labels change. If not, each class gives its exact share.
    stable_split: bool = True
    # Whether such a split keeps the near-copies of a picture on one side.
    group_copies: bool = True


class Symmetry(Settings, frozen=True):
    """Which changes to an image keep its label. Turning does unless it is `upright`."""

    upright: bool = True
    mirror: bool = True
    color: Literal["free", "mild", "fixed"] = "free"


class PretrainedSettings(Settings, frozen=True):
    """A frozen network from a library, and what it is fed."""

    name: str
    weights: str | None = None
    size: tuple[Count, Count] | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bfloat16: bool = True
    int8: bool = True


class HeadSettings(Settings, frozen=True):
    """A linear head on the features of the pretrained network, of the run's own, or of both."""

    frozen: bool = False
    pool_size: Count = POOL_SIZE
    network_size: tuple[Count, Count] | None = None


class SegmentSettings(Settings, frozen=True):
    """For a run that draws masks. Its `images.size` is that of the crops that it trains on."""

    # The numbers of the classes that have marks, in the order of the model's outputs.
    learned: tuple[int, ...] = ()
    # How many pixels a side are averaged into one before the model sees an image.
    shrink: Annotated[int, Meta(ge=1, le=32)] = 1
    # Whether each image is scaled by its own contrast, of which `preprocessing.std` is then the least.
    own_contrast: bool = False
    # The most pixels that are learned from, after shrinking: in tiles with marks, and in other tiles.
    marked_pixels: Count = 16_000_000
    unmarked_pixels: Annotated[int, Meta(ge=0)] = 4_000_000
    # Whether the marks are strokes, which say nothing of where a class ends.
    strokes: bool = False
    # Whether the network also learns the outlines of objects, which takes masks that number them.
    outlines: bool = False
    warp: bool = True
    width: Annotated[int, Meta(ge=2, le=512)] = 32


class Config(Settings, frozen=True, kw_only=True):
    task: str = ""
    description: str = ""
    unconfirmed: tuple[str, ...] = ()
    seed: Seed = 0
    # These four hold a class's own arguments, and `build` checks them against its signature.
    model: dict[str, Any]
    backbone: dict[str, Any]
    transform: dict[str, Any] = {}
    preprocessing: dict[str, Any] = {}
    images: ImageSettings
    labels: LabelSettings = LabelSettings()
    symmetry: Symmetry = Symmetry()
    # Whether the plan tests the images and labels for what `symmetry` leaves open.
    find_symmetry: bool = False
    training: Training
    tensorboard: bool = False
    pretrained: PretrainedSettings | None = None
    head: HeadSettings | None = None
    segment: SegmentSettings | None = None
    # Whether training ends by calibrating confidence, and storing what novelty is measured against.
    calibrate: bool = True
    # Whether a classifier's predictions come from a head that is fitted to its features after the last step.
    pool_head: bool = False

    @property
    def has_network(self) -> bool:
        """Whether the run has a network of its own, beside any pretrained one."""
        return bool(self.model)

    @property
    def frozen(self) -> bool:
        return self.head is not None and self.head.frozen

    @property
    def network_images(self) -> ImageSettings:
        """What the run's own network takes, which may be smaller than what is read for a pretrained one."""
        return replace(self.images, size=(self.head and self.head.network_size) or self.images.size)

    @property
    def upright(self) -> bool:
        return bool(self.model.get("upright", True))

    @property
    def steps(self) -> int:
        return 0 if self.frozen else self.training.steps or 0

    @property
    def method_label(self) -> str:
        parts = [self.pretrained.name] if self.pretrained else []
        if self.has_network:
            parts.append(self.model["method"] + ("" if self.upright else f" {option('upright', False)}"))
        return ("a head on " if self.head else "") + (" and ".join(parts) or "filters")
