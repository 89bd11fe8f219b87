"""How the networks under a head are fed."""

import math
import re

from ..._support.devices import sized_as
from ..._support.errors import InputError
from ...config.schema import PretrainedSettings
from ...config.tables import Table, merge
from ...images.decode.image_format import _LARGEST_SIDE
from ...inputs.inputs import Inputs
from ...models.backbones import external_names
from . import Plan
from .images import size_within
from .symmetry import may_be_upright

# The side of a square with the pixels that a frozen network gets. For 2.3 times the work, 168 gained 3 points
# on blood cells, which have such detail, and 5 on small photographs. Small satellite tiles gained nothing.
_SIDES, _MOST_ENLARGED = {"cpu": (112, 168), "cuda": (224, 224)}, 6
_STRIDE = 32
# int8 cost 0.7 points on 60 blood cells, and nothing from 133 on.
_FEWEST_IN_INT8 = 128


def choose_feeding(plan: Plan, inputs: Inputs, size_is_given: bool) -> None:
    """Images are read as large as the pretrained network can use. The run's own network keeps its size."""
    config = plan.config
    network_size = (config.head and config.head.network_size) or config.images.size
    _check_size("head.network_size", config.head.network_size if config.head else None)
    _check_size("pretrained.size", config.pretrained.size if config.pretrained else None)
    plan.given = merge(plan.given, {"head": {"network_size": network_size}})
    for key in ("mean", "std"):
        if len(values := getattr(config.pretrained, key, ())) not in (0, 3):
            raise InputError(f"pretrained.{key} must have three values, red, green and blue, not {values}")
    if (network := config.pretrained) is None or (config.frozen and network.size and network.mean):
        return
    if not external_names.is_external(network.name):
        raise InputError(f"{network.name} has no pretrained weights; choose a network such as timm:resnet18")
    side = round(math.sqrt(math.prod(network.size))) if network.size else _SIDES[sized_as(plan.device)][1]
    plan.size_is_open = config.images.resize and not (size_is_given or network.size)
    if config.images.resize and not size_is_given:
        size = max(config.images.size, size_within(plan.typical, side), key=math.prod)
        plan.overrule("as large as the pretrained network can use", images={"size": size})
    side, reason = (side, "as given") if network.size else _side(plan, inputs)
    fed = feeding(network, plan.config.images.size, side)
    plan.overrule(reason, pretrained={"size": fed.pop("size")})
    plan.overrule("what its weights were trained with", pretrained=fed)
    if len(plan.listing) < _FEWEST_IN_INT8:
        plan.choose("rounding would harm a head on so few images", pretrained={"int8": False})


def _check_size(key: str, size: tuple[int, int] | None) -> None:
    if size and math.prod(size) > _LARGEST_SIDE**2:
        most = f"{_LARGEST_SIDE}x{_LARGEST_SIDE}"
        raise InputError(f"{key} must be at most as many pixels as {most}, not {size[0]}x{size[1]}")


def _side(plan: Plan, inputs: Inputs) -> tuple[int, str]:
    (small, large), images = _SIDES[sized_as(plan.device)], plan.config.images
    own = round(math.sqrt(math.prod(images.size)))
    if own > small or small == large:
        return min(max(own, small), large), "whole patches, for as much detail as suits this device"
    if _MOST_ENLARGED * own >= large and may_be_upright(plan, inputs.train(images.format())):
        return large, "objects in upright pictures are known better when enlarged"
    return small, "whole patches, and enough for such small images"


def feeding(network: PretrainedSettings, size: tuple[int, int], side: int) -> Table:
    """The size and normalisation that it gets, for images of `size`."""
    traits = external_names.traits(network.name)
    patch = re.search(r"patch(\d+)(?!.*window)|:vit_\w_(\d+)", network.name)
    if traits and traits.fixed_size and not patch:
        chosen = (traits.side, traits.side)
    else:
        stride = int(patch[1] or patch[2]) if patch else _STRIDE
        if patch and network.size and min(network.size) < stride:
            raise InputError(f"pretrained.size must hold a patch of {stride}x{stride}, not {network.size}")
        factor = max(1, side / math.sqrt(math.prod(size)))
        least = math.ceil((traits.smallest if traits else 1) / stride)
        height, width = (stride * max(least, round(length * factor / stride)) for length in size)
        # torchvision's transformers take only squares.
        chosen = (min(height, width),) * 2 if patch and patch[2] else (height, width)
    mean, std = (traits.mean, traits.std) if traits else ((0.0,) * 3, (1.0,) * 3)
    return {"size": network.size or chosen, "mean": network.mean or mean, "std": network.std or std}
