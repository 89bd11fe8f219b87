"""The user's own backbones, methods and transformations: `python:FILE.py:NAME` or `python:MODULE:NAME`.

A run is data that may have come from anyone, so its naming some code is never reason enough to import it.
"""

import functools
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError
from .messages import either

Code = str | Callable[..., Any]

PREFIX, TRUST = "python:", "AET_TRUST_CODE"
_trusted: ContextVar[tuple[Code, ...]] = ContextVar("trusted", default=())
_cleanup: ContextVar[ExitStack] = ContextVar("cleanup")


def is_named(name: object) -> bool:
    return isinstance(name, str) and name.startswith(PREFIX)


def name_of(code: Code) -> str:
    """What a run stores for a class or function. One from a notebook has no file to name."""
    if isinstance(code, str):
        return code
    if not getattr(code, "__name__", "").isidentifier():
        raise InputError(
            f"a run cannot store {code!r}: give a class, or a function with a name that makes the object"
        )
    module = getattr(sys.modules.get(code.__module__), "__dict__", {})
    is_script = str(module.get("__file__")).endswith(".py") and not module.get("__package__")
    place = Path(module["__file__"]).resolve() if is_script else code.__module__
    return f"{PREFIX}{place}:{code.__name__}"


@contextmanager
def trusting(code: Iterable[Code] = ()) -> Iterator[None]:
    """Allows the names that the user has typed, and the objects that they have handed over."""
    with ExitStack() as stack:
        stack.callback(_trusted.reset, _trusted.set((*code, *_trusted.get())))
        if _cleanup.get(None) is None:
            stack.callback(_cleanup.reset, _cleanup.set(stack))
        yield


def find(name: str) -> Callable[..., Any]:
    place, _, attribute = name.removeprefix(PREFIX).rpartition(":")
    if not place or not attribute.isidentifier():
        raise InputError(f"expected python:FILE.py:NAME or python:MODULE:NAME, got {name!r}")
    # An object is matched by its own name alone, since its file may have moved.
    given = [code for code in _trusted.get() if callable(code) and code.__name__ == attribute]
    if given:
        return next((code for code in given if name_of(code) == name), given[0])
    if name not in (*_trusted.get(), *os.environ.get(TRUST, "").split(",")):
        keyword = either("", f"pass that name, or {attribute} itself, as trust=..., or ")
        raise InputError(
            f"{name!r} is code, which is run only on your word. If you trust it, "
            f"{keyword}set the environment variable {TRUST} to that name"
        )
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"the file {Path(place).absolute()} does not exist")
    with trusting(), reporting(place):
        module = (
            _import_file(Path(place).resolve()) if place.endswith(".py") else importlib.import_module(place)
        )
    if not callable(found := getattr(module, attribute, None)):
        raise InputError(f"{place} has no function or class called {attribute}")
    return found


@contextmanager
def reporting(what: str) -> Iterator[None]:
    """Turns a fault in the user's code into a message with their line."""
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_theirs(frame.filename)]
        where = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        raise InputError(f"{what} raised {type(error).__name__}{where}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    # Like a script, it may import the files beside it, for as long as the call that needs it lasts.
    if (folder := str(path.parent)) not in sys.path:
        sys.path.append(folder)
        _cleanup.get().callback(sys.path.remove, folder)
    return _run_file(path, path.stat().st_mtime_ns)


@functools.cache
def _run_file(path: Path, _changed_at: int) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_aet_backbone_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_theirs(filename: str) -> bool:
    ours = (str(Path(__file__).parents[1] / "_")[:-1], importlib.__file__, "<frozen")
    return not filename.startswith(ours) and Path(filename).name != "contextlib.py"
