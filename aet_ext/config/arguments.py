"""A class's keyword arguments as a table of settings."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from .._support import user_code
from .._support.errors import InputError, choose
from .tables import Table, convert, plain

T = TypeVar("T")

# Arguments that come from the data or from another table, and so are not options.
_SUPPLIED = (
    "num_classes",
    "backbone",
    "transform",
    "decoder",
    "preprocessing",
    "in_channels",
    "size",
    "whole",
    "units",
)


def takes(factory: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(factory).parameters


def options_of(factory: Callable[..., Any], given: Table, where: str) -> Table:
    """`given`, checked against the factory's arguments, with the defaults of the others."""
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(factory).parameters.items()
        if name not in _SUPPLIED and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    for key in given:
        choose(key, parameters, f"key in [{where}]")
    hints = get_type_hints(factory.__init__ if isinstance(factory, type) else factory)  # type: ignore[misc]
    options = {}
    for name, parameter in parameters.items():
        value = given.get(name, parameter.default)
        if value is parameter.empty:
            raise InputError(f"{where}.{name} has no default, so it must be set")
        # A default such as `activation=nn.ReLU` cannot be stored, and stays the code's own.
        if name in given or isinstance(value, bool | int | float | str | tuple | list | dict | None):
            unannotated = tuple if isinstance(parameter.default, tuple) else Any
            annotation = Any if value is None is parameter.default else hints.get(name, unannotated)
            options[name] = convert(plain(value, f"{where}.{name}"), annotation, f"{where}.{name}")
    return options


def construct(factory: Callable[..., T], options: Table, where: str, **supplied: Any) -> T:
    arguments = {key: value for key, value in (options | supplied).items() if takes(factory, key)}
    if not factory.__module__.startswith("aet_ext."):
        with user_code.reporting(factory.__name__):
            return factory(**arguments)
    try:
        return factory(**arguments)
    except (ValueError, TypeError) as error:
        raise InputError(f"[{where}]: {error}") from error
