"""Reads a pickle of plain values and byte arrays. Nothing that the file names is imported or called."""

import io
import pickle
from typing import Any

import numpy as np


class _Recorded:
    """Stands in for NumPy's constructors, and only notes what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and pickled code is never run")


def load_dictionary(content: bytes) -> dict[str, Any]:
    """Arrays come back flat."""
    loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {_plain(key): _plain(value) for key, value in loaded.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, _Recorded):
        dtype, content = (value.state[2], value.state[4]) if value.state else value.arguments[1::-1]
        by_columns = value.state[3] if value.state else value.arguments[3] == "F"
        if _plain(dtype.arguments[0]) != "u1" or by_columns:
            raise ValueError("it holds an array that is not rows of bytes")
        return np.frombuffer(content, np.uint8)
    return value.decode("latin-1") if isinstance(value, bytes) else value  # Python 2's text is bytes.
