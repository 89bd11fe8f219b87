"""Libraries that only some commands need."""

import importlib.util

from ._errors import InputError

# As in pyproject.toml. Each is installed under the name that it is imported by.
_PACKAGES = {
    "onnx": ("onnx", "onnxscript", "onnxruntime"),
    "tensorboard": ("tensorboard",),
    "timm": ("timm",),
}


def require(extra: str, purpose: str) -> None:
    if not all(importlib.util.find_spec(package) for package in _PACKAGES[extra]):
        raise InputError(f"{purpose} needs the {extra} extra: pip install {' '.join(_PACKAGES[extra])}")
