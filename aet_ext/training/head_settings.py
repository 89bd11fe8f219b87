"""The resolver's choices for a run with a head on frozen features."""

import math
import re

import msgspec
import torch
from msgspec.structs import replace

from .._support.errors import InputError
from .._support.messages import option
from ..config.schema import Draft, Head, Pretrained
from ..config.tables import Table, convert, merge
from ..data import Survey
from ..models.backbones import external_names
from .image_settings import choose_shape

DEFAULT_NETWORK = "timm:vit_small_patch14_dinov2.lvd142m"
# The side of a square with the pixels that a frozen network gets. 112 is a quarter of the usual work.
_SIDE = {"cpu": 112, "cuda": 224}
_STRIDE = 32
_FREE_WHEN_FROZEN = ("labels", "seed", "head", "pretrained", "images", "description", "calibrate")


def ask_for_head(given: Table, *, pretrained: bool, frozen: bool, parent: Draft | None) -> Table:
    """`given` with the tables that the two options stand for. If `frozen`, it holds only the caller's own."""
    if not (pretrained or parent):
        raise InputError(
            f"{option('frozen', True)} trains no network, so it needs the features of "
            f"{option('pretrained', True)} or of {option('start_from', ...)}"
        )
    given = dict(given)
    tables: Table = {"head": {"frozen": frozen}, "labels": {"monitor": 0.0}}
    if pretrained:
        backbone = convert(given.pop("backbone", {}), Table, "backbone") if frozen else {}
        inherited = msgspec.to_builtins(parent and parent.pretrained)
        tables["pretrained"] = backbone or inherited or {"name": DEFAULT_NETWORK}
    free = set(_FREE_WHEN_FROZEN) - ({"images"} if parent else set())
    if frozen and (unused := sorted(given.keys() - free)):
        raise InputError(
            f"{option('frozen', True)} trains no network, so no setting of [{unused[0]}] applies"
        )
    return merge(tables, given)


def with_head(draft: Draft, typical: Survey, size_is_given: bool, device: torch.device) -> Draft:
    """Images are read as large as the pretrained network can use. The run's own network keeps its size."""
    head = draft.head or Head()
    head = replace(head, network_size=head.network_size or draft.images.size)
    if draft.pretrained is None or (head.frozen and draft.pretrained.size and draft.pretrained.mean):
        return replace(draft, head=head)
    if not external_names.is_external(name := draft.pretrained.name):
        raise InputError(f"{name} has no pretrained weights; choose a network such as timm:resnet18")
    images, side = draft.images, _SIDE[device.type]
    if draft.pretrained.size:
        side = round(math.sqrt(math.prod(draft.pretrained.size)))
    if images.resize and not size_is_given:
        images = replace(
            images, size=max(images.size, choose_shape({}, typical, side)["size"], key=math.prod)
        )
    return replace(draft, head=head, images=images, pretrained=_fed(draft.pretrained, images.size, side))


def _fed(network: Pretrained, size: tuple[int, int], side: int) -> Pretrained:
    """With the size and normalisation that it gets, for images of `size`."""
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
    return replace(network, size=network.size or chosen, mean=network.mean or mean, std=network.std or std)
