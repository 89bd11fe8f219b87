"""What a backbone from torchvision or timm needs that the presets, made for small networks, do not give."""

import math

import msgspec
import torch

from .._support import messages
from ..config.schema import Config, Phase, Schedule
from ..config.tables import Table
from ..models.averaged import Averaged
from ..models.backbones import external_names
from ..models.backbones.external import Traits
from ..runs.build import method_of

# These networks halve an image five times, so below this side their last map is a single value.
_SMALLEST_SIDE = 64
_STRIDE = 32
# On a CPU, a third of the work of the usual 224.
_PRETRAINED_SIDE_ON_CPU = 128
_BATCHES = {"cpu": (16, 16), "cuda": (64, 32)}
# The usual peaks, by optimiser and whether the weights are pretrained. SGD from scratch needs no limit.
_HIGHEST_RATE = {
    ("adamw", True): 1e-4,
    ("adamw", False): 1e-3,
    ("muon", True): 1e-4,
    ("muon", False): 1e-3,
    ("sgd", True): 1e-3,
}


def for_external_backbone(draft: Config, given: Table, device: torch.device) -> Table:
    """Size, channels, normalisation and batch to choose in place of `draft`'s, which suit the data alone."""
    name = draft.backbone["name"]
    if not external_names.is_external(name) or (traits := external_names.traits(name)) is None:
        return {}
    pretrained = draft.backbone.get("pretrained", False)
    # Grey is read as colour, so that the weights fit the library's model as it comes.
    channels = given.get("images", {}).get(
        "channels", 3 if draft.images.channels == 1 else draft.images.channels
    )
    batch, labeled_batch = _BATCHES[device.type]
    chosen: Table = {
        "images": {"size": _size(draft.images.size, traits, pretrained, device), "channels": channels},
        "training": {"batch_size": batch, "labeled_batch_size": labeled_batch},
    }
    if pretrained and channels == len(traits.mean):
        chosen["preprocessing"] = {"mean": traits.mean, "std": traits.std}
    return chosen


def with_backbone_rate(config: Config) -> Config:
    """`config` with the backbone on a scaled-down copy of the schedule, unless it has one of its own."""
    name, training = config.backbone["name"], config.training
    # A teacher's encoder is an average; what is trained is the first part of its student.
    prefix = "student.0" if issubclass(method_of(config), Averaged) else "encoder.backbone"
    if not external_names.is_external(name) or any(
        f"{prefix}.".startswith(f"{p}.") for p in training.schedule_for
    ):
        return config
    highest = _HIGHEST_RATE.get((training.optimizer, config.backbone["pretrained"]), math.inf)
    phases = training.schedule.phases
    peak = max(max(phase.rate, phase.end_rate or 0) for phase in phases)
    if peak <= highest:
        return config
    messages.note(f"the backbone's learning rate peaks at {highest:g}, that of the other layers at {peak:g}")
    factor = highest / peak
    scaled = tuple(Phase(p.start, p.rate * factor, p.end_rate and p.end_rate * factor) for p in phases)
    schedules = training.schedule_for | {prefix: Schedule(scaled, training.schedule.length)}
    return msgspec.structs.replace(config, training=msgspec.structs.replace(training, schedule_for=schedules))


def _size(size: tuple[int, int], traits: Traits, pretrained: bool, device: torch.device) -> tuple[int, ...]:
    if traits.fixed_size:
        return traits.side, traits.side
    side = math.sqrt(size[0] * size[1])
    if pretrained:
        wanted: float = min(traits.side, _PRETRAINED_SIDE_ON_CPU) if device.type == "cpu" else traits.side
    else:
        wanted = max(side, _SMALLEST_SIDE)
    least = math.ceil(traits.smallest / _STRIDE)
    return tuple(_STRIDE * max(least, round(length * wanted / side / _STRIDE)) for length in size)
