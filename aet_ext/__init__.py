"""Image representations without labels, by autoencoding transformations."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._support.errors import InputError
    from .api.run import Run
    from .api.training import load, resume, train
    from .labelling.start import label
    from .learner import Learner
    from .models import AET, AVT, SAT
    from .paper.reproduce import reproduce

__version__ = "0.2.0"
__all__ = [
    "AET",
    "AVT",
    "SAT",
    "InputError",
    "Learner",
    "Run",
    "label",
    "load",
    "reproduce",
    "resume",
    "train",
]

# Imported on first use, so that `aet --help` does not wait for torch.
_HOMES = {
    **dict.fromkeys(["AET", "AVT", "SAT"], ".models"),
    **dict.fromkeys(["load", "resume", "train"], ".api.training"),
    "Run": ".api.run",
    "InputError": "._support.errors",
    "label": ".labelling.start",
    "Learner": ".learner",
    "reproduce": ".paper.reproduce",
}
_PUBLIC_MODULES = ("models", "ops", "transforms")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PUBLIC_MODULES, "__version__"]
