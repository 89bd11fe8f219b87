"""How the networks under a head are fed."""

import math
import re

from ..._support.errors import InputError
from ...config.schema import PretrainedSettings
from ...config.tables import Table, merge
from ...models.backbones import external_names
from . import Plan
from .images import size_within

# The side of a square with the pixels that a frozen network gets. 112 is a quarter of the usual work.
_SIDE = {"cpu": 112, "cuda": 224}
_STRIDE = 32


def choose_feeding(plan: Plan, size_is_given: bool) -> None:
    """Images are read as large as the pretrained network can use. The run's own network keeps its size."""
    config = plan.config
    network_size = (config.head and config.head.network_size) or config.images.size
    plan.given = merge(plan.given, {"head": {"network_size": network_size}})
    if (network := config.pretrained) is None or (config.frozen and network.size and network.mean):
        return
    if not external_names.is_external(network.name):
        raise InputError(f"{network.name} has no pretrained weights; choose a network such as timm:resnet18")
    side = round(math.sqrt(math.prod(network.size))) if network.size else _SIDE[plan.device.type]
    if config.images.resize and not size_is_given:
        size = max(config.images.size, size_within(plan.typical, side), key=math.prod)
        plan.overrule("as large as the pretrained network can use", images={"size": size})
    fed = _feeding(network, plan.config.images.size, side)
    plan.overrule(
        f"whole patches, in the area of {side}x{side} or more", pretrained={"size": fed.pop("size")}
    )
    plan.overrule("what its weights were trained with", pretrained=fed)


def _feeding(network: PretrainedSettings, size: tuple[int, int], side: int) -> Table:
    """The size and normalisation that it gets, for images of `size`."""
    traits = external_names.traits(network.name)
    patch = re.search(r"patch(\d+)(?!.*window)|:vit_\w_(\d+)", network.name)
    if traits and traits.fixed_size and not patch:
        chosen = (traits.side, traits.side)
    else:
        stride = int(patch[1] or patch[2]) if patch else _STRIDE
        factor = max(1, side / math.sqrt(math.prod(size)))
        least = math.ceil((traits.smallest if traits else 1) / stride)
        height, width = (stride * max(least, round(length * factor / stride)) for length in size)
        # torchvision's transformers take only squares.
        chosen = (min(height, width),) * 2 if patch and patch[2] else (height, width)
    mean, std = (traits.mean, traits.std) if traits else ((0.0,) * 3, (1.0,) * 3)
    return {"size": network.size or chosen, "mean": network.mean or mean, "std": network.std or std}
