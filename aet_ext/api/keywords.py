"""What the keywords may be, and checks of those that are not settings."""

import os
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from .._support.errors import InputError
from .._support.messages import option
from .._support.user_code import Code
from ..config.schema import Count
from ..config.tables import convert, plain

PathLike = str | os.PathLike[str]
Device = str | torch.device | None
Trust = Code | Sequence[Code]
# A path, a list of paths or Pillow images, an array or a tensor.
AnyImages = Any
# A table's path, a sequence in the images' order, or a mapping from path to class.
AnyLabels = Any
# A folder, a file of shapes, or a list of arrays or paths in the images' order.
AnyMasks = Any
# A table's header, or a column's number from 1.
Column = str | int | None


def as_list(trust: Trust) -> list[Code]:
    return [trust] if isinstance(trust, str) or callable(trust) else list(trust)


def as_bands(channels: Sequence[int] | None) -> tuple[int, ...] | None:
    if channels is None:
        return None
    numbers = plain(list(channels) if isinstance(channels, range) else channels, "channels")
    if not (
        isinstance(numbers, list | tuple)
        and numbers
        and all(type(each) is int and each > 0 for each in numbers)
    ):
        raise InputError(f"channels: expected a list of numbers from 1, such as [4, 3, 2], got {channels!r}")
    return tuple(numbers)


def as_names(classes: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str.strip, classes.split(",") if isinstance(classes, str) else map(str, classes)))


def as_count(number: int, keyword: str) -> int:
    return convert(plain(number, keyword), Count, keyword)  # type: ignore[arg-type]


def as_rate(value: Any, keyword: str) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{option(keyword, value)}: expected a rate between 0 and 1, such as 0.02")
    return None if value is None else float(value)
