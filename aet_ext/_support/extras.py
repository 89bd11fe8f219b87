"""Libraries that only some commands and files need."""

import importlib.util

from .errors import InputError

# As in pyproject.toml.
_PACKAGES = {
    "heic": ("pillow-heif",),
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "tensorboard": ("tensorboard",),
}


def installed(extra: str) -> bool:
    return all(importlib.util.find_spec(name.replace("-", "_")) for name in _PACKAGES[extra])


def advice(extra: str) -> str:
    """Ends a sentence such as "... needs"."""
    return f"the {extra} extra: pip install {' '.join(_PACKAGES[extra])}"


def require(extra: str, purpose: str) -> None:
    if not installed(extra):
        raise InputError(f"{purpose} needs {advice(extra)}")
