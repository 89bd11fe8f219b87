"""What suits a backbone from torchvision or timm that is trained."""

import math

from ..._support.devices import sized_as
from ...config.build import method_of
from ...config.schema import Phase, Schedule
from ...models.backbones import external_names
from ...models.backbones.external import Traits
from . import Plan

# A library's networks halve an image five times, so below 64 pixels their last map is a single value.
_SMALLEST_SIDE, _STRIDE = 64, 32
# On a CPU, a third of the work of the usual 224.
_PRETRAINED_SIDE_ON_CPU = 128
_BATCHES = {"cpu": (16, 16), "cuda": (64, 32)}
_MUON_ROWS = 32
# The usual peaks, by optimiser and whether the weights are pretrained. SGD from scratch needs no limit.
_HIGHEST_RATE = {
    ("adamw", True): 1e-4,
    ("adamw", False): 1e-3,
    ("muon", True): 1e-4,
    ("muon", False): 1e-3,
    ("sgd", True): 1e-3,
}
# With Muon and pretrained weights, by `benchmarks.fine_tuning`. A ResNet's rate destroys a ViT's features.
_RESNET_RATE, _VIT_RATE = 1e-3, 1e-5


def choose_for_library(plan: Plan) -> None:
    """In place of the choices that suit the data alone."""
    name, images = plan.config.backbone["name"], plan.config.images
    if not external_names.is_external(name) or (traits := external_names.traits(name)) is None:
        return
    pretrained, reason = plan.config.backbone.get("pretrained", False), f"as {name} takes them"
    # Grey is read as colour, so that the weights fit the library's model as it comes.
    channels = 3 if images.channels == 1 else images.channels
    plan.choose(
        reason, images={"size": _size(images.size, traits, pretrained, plan.on_gpu), "channels": channels}
    )
    if pretrained and plan.config.images.channels == len(traits.mean):
        plan.choose(reason, preprocessing={"mean": traits.mean, "std": traits.std})
    pace = dict(zip(("batch_size", "labeled_batch_size"), _BATCHES[sized_as(plan.device)], strict=True))
    plan.choose("for a large network", training=pace | ({} if plan.on_gpu else {"muon_rows": _MUON_ROWS}))


def choose_backbone_rate(plan: Plan) -> None:
    """A scaled-down copy of the schedule, unless the backbone has one of its own."""
    config = plan.config
    name, training, prefix = config.backbone["name"], config.training, method_of(config).trained_backbone
    if not external_names.is_external(name) or any(
        f"{prefix}.".startswith(f"{p}.") for p in training.schedule_for
    ):
        return
    highest, phases = (
        _highest_rate(name, training.optimizer, config.backbone["pretrained"]),
        training.schedule.phases,
    )
    peak = max(max(phase.rate, phase.end_rate or 0) for phase in phases)
    if peak > highest:
        factor = highest / peak
        scaled = tuple(Phase(p.start, p.rate * factor, p.end_rate and p.end_rate * factor) for p in phases)
        plan.overrule(
            f"the backbone's learning rate peaks at {highest:g}, that of the other layers at {peak:g}",
            training={"schedule_for": {prefix: Schedule(scaled, training.schedule.length)}},
        )


def _highest_rate(name: str, optimizer: str, pretrained: bool) -> float:
    if optimizer == "muon" and pretrained:
        if (traits := external_names.traits(name)) and traits.fixed_size:
            return _VIT_RATE
        if "resnet" in name:
            return _RESNET_RATE
    return _HIGHEST_RATE.get((optimizer, pretrained), math.inf)


def _size(size: tuple[int, int], traits: Traits, pretrained: bool, on_gpu: bool) -> tuple[int, ...]:
    if traits.fixed_size:
        return traits.side, traits.side
    side = math.sqrt(size[0] * size[1])
    if pretrained:
        wanted: float = traits.side if on_gpu else min(traits.side, _PRETRAINED_SIDE_ON_CPU)
    else:
        wanted = max(side, _SMALLEST_SIDE)
    least = math.ceil(traits.smallest / _STRIDE)
    # Sides are multiples of the stride. A step or two larger may be needed to keep nine tenths of the frame.
    sizes = [
        tuple(_STRIDE * max(least, round(length * scale / side / _STRIDE)) for length in size)
        for scale in (wanted, 1.25 * wanted, 1.5 * wanted)
    ]
    return next((each for each in sizes if 0.9 <= each[1] / each[0] * size[0] / size[1] <= 1 / 0.9), sizes[0])
