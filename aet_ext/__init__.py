"""Image representations without labels, by autoencoding transformations."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .models import AET, AVT, SAT
    from .runs.folder import load

__version__ = "0.1.0"
__all__ = ["AET", "AVT", "SAT", "load"]

# Imported on first use, so that `aet --help` does not wait for torch.
_HOMES = {"AET": ".models", "AVT": ".models", "SAT": ".models", "load": ".runs.folder"}
_PUBLIC_MODULES = ("models", "ops", "transforms")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PUBLIC_MODULES, "__version__"]
