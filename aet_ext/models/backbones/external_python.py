"""The user's own network, as `nets.py:make` or `package.module:make`.

A run is data that may have come from anyone, so its naming some code is never reason enough to import it.
"""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ..._support.errors import InputError
from .base import Backbone
from .external import External

TRUST = "AET_TRUST_CODE"
_typed: ContextVar[str | None] = ContextVar("typed", default=None)


@contextmanager
def trusting(backbone: str | None) -> Iterator[None]:
    """Lets the backbone that the user has just typed in full, as `python:...`, be imported."""
    token = _typed.set(backbone)
    try:
        yield
    finally:
        _typed.reset(token)


def traits(name: str) -> None:
    """Nothing is known of such a network without running it."""


def create(name: str, in_channels: int, size: tuple[int, int], pretrained: bool) -> Backbone:
    make = _resolve(name)
    taken = inspect.signature(make).parameters
    if pretrained and "pretrained" not in taken:
        raise InputError(f"--pretrained needs {name} to take an argument called pretrained")
    offered = {"in_channels": in_channels, "size": size, "pretrained": pretrained}
    with _reporting(name):
        network = make(**{key: value for key, value in offered.items() if key in taken})
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} must return an nn.Module, got {type(network).__name__}")
    return network if isinstance(network, Backbone) else External(network, in_channels, size)


def _resolve(name: str) -> Callable[..., Any]:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute.isidentifier():
        raise InputError(f"expected python:FILE.py:NAME or python:MODULE:NAME, got {'python:' + name!r}")
    if f"python:{name}" not in (_typed.get(), *os.environ.get(TRUST, "").split(",")):
        raise InputError(
            f"the backbone {'python:' + name!r} is code, which is run only on your word. "
            f"If you trust it, set the environment variable {TRUST} to that name"
        )
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"the backbone's file {Path(place).absolute()} does not exist")
    with _reporting(place):
        module = _run_file(Path(place).resolve()) if place.endswith(".py") else importlib.import_module(place)
    if not callable(make := getattr(module, attribute, None)):
        raise InputError(f"{place} has no function or class called {attribute}")
    return make


@functools.cache
def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_aet_backbone_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Like a script, it may import the files beside it.
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_theirs(frame.filename)]
        where = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        raise InputError(f"{what} raised {type(error).__name__}{where}: {error}") from error


def _is_theirs(filename: str) -> bool:
    return filename not in (__file__, importlib.__file__) and not filename.startswith("<")
