"""The user's own network, as `nets.py:make` or `package.module:make`."""

import inspect
from pathlib import Path

from torch import nn

from ..._support import user_code
from ..._support.errors import InputError
from ..._support.messages import option
from .base import Backbone
from .external import External


def traits(name: str) -> None:
    """Nothing is known of such a network without running it."""


def create(
    name: str, in_channels: int, size: tuple[int, int], pretrained: bool, file: Path | None
) -> Backbone:
    if file:
        raise InputError(f"pretrained.weights is for timm and torchvision; {name} loads its own")
    make = user_code.find(user_code.PREFIX + name)
    taken = inspect.signature(make).parameters
    if pretrained and "pretrained" not in taken:
        raise InputError(f"{option('pretrained', True)} needs {name} to take an argument called pretrained")
    offered = {"in_channels": in_channels, "size": size, "pretrained": pretrained}
    with user_code.reporting(name):
        network = make(**{key: value for key, value in offered.items() if key in taken})
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} must return an nn.Module, got {type(network).__name__}")
    return network if isinstance(network, Backbone) else External(network, in_channels, size)
