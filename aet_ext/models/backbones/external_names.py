"""Backbones named `library:model`. A new library is a file with `traits` and `create`, and a line here."""

import importlib
from pathlib import Path
from types import ModuleType

from ..._support.errors import choose
from .base import Backbone
from .external import Traits

# Imported on first use: torchvision and timm each take seconds.
_LIBRARIES = {"torchvision": ".external_torchvision", "timm": ".external_timm", "python": ".external_python"}


def is_external(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def traits(name: str) -> Traits | None:
    library, model = _split(name)
    return library.traits(model)


def create(
    name: str,
    in_channels: int,
    size: tuple[int, int],
    pretrained: bool = False,
    weights: Path | None = None,
    any_size: bool = False,
    blank: bool = False,
) -> Backbone:
    """Nothing is downloaded unless `pretrained`, nor then if there is a file of `weights`.

    `any_size` is for timm's transformers, which otherwise take only `size`. `blank` says that every
    weight will be loaded, which spares timm drawing them.
    """
    library, model = _split(name)
    more = {"dynamic_img_size": True} if any_size else {}
    more |= {"blank": blank} if name.startswith("timm:") else {}
    return library.create(model, in_channels, size, pretrained, weights, **more)


def _split(name: str) -> tuple[ModuleType, str]:
    prefix, _, model = name.partition(":")
    module = _LIBRARIES[choose(prefix, _LIBRARIES, "library of backbones")]
    return importlib.import_module(module, __package__), model
