"""CIFAR-10 and CIFAR-100, in the Python or the binary version, unpacked or not.

torchvision's reader unpickles, and so has to refuse every file but the originals. This one runs no code.
"""

import io
import pickle
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ..._support.errors import InputError, reading
from ..listing import Catalog, Listing


class _Version(NamedTuple):
    classes: int
    names: str  # The file that names the classes.
    train: tuple[str, ...]
    test: str


_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
_VERSIONS = (
    _Version(10, "batches.meta", _BATCHES, "test_batch"),
    _Version(10, "batches.meta.txt", tuple(f"{batch}.bin" for batch in _BATCHES), "test_batch.bin"),
    _Version(100, "meta", ("train",), "test"),
    _Version(100, "fine_label_names.txt", ("train.bin",), "test.bin"),
)
_PIXELS = 3 * 32 * 32
FILE = re.compile(r"test_batch(\.bin)?|test|test\.bin|cifar-100?-(python|binary)\.tar\.gz")


def is_marker(path: Path) -> bool:
    """A file called `test` is CIFAR-100's only in the company of the others."""
    companions = {"test": "meta", "test.bin": "fine_label_names.txt"}
    return path.name not in companions or path.with_name(companions[path.name]).is_file()


def read(paths: list[Path]) -> Catalog:
    unpacked = [path for path in paths if path.suffix != ".gz"]
    if not unpacked and len(paths) > 1:
        raise InputError(f"give one of {' and '.join(map(str, paths))}")
    wanted = {name for version in _VERSIONS for name in (version.names, *version.train, version.test)}
    place = unpacked[0].parent if unpacked else paths[0]
    with reading(place, "CIFAR"):
        if unpacked:
            return _parse({name: (place / name).read_bytes() for name in wanted if (place / name).is_file()})
        files = {}
        with tarfile.open(place) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in wanted and (file := archive.extractfile(member)):
                    files[name] = file.read()
        return _parse(files)


def _parse(files: Mapping[str, bytes]) -> Catalog:
    version = next((version for version in _VERSIONS if version.test in files), _VERSIONS[0])
    prefix = "fine_" if version.classes == 100 else ""
    if version.names.endswith(".txt"):
        names = files[version.names].decode().split()
    else:
        names = load_dictionary(files[version.names])[f"{prefix}label_names"]

    def batch(name: str) -> tuple[np.ndarray, np.ndarray]:
        content = files[name]
        try:
            if name.endswith(".bin"):  # A row is the label (coarse, then fine, for 100) and the pixels.
                rows = np.frombuffer(content, np.uint8).reshape(-1, _PIXELS + (2 if prefix else 1))
                return rows[:, -_PIXELS:], rows[:, -_PIXELS - 1]
            values = load_dictionary(content)
            labels = np.array(values[f"{prefix}labels"], np.int64)
            return values["data"].reshape(len(labels), _PIXELS), labels
        except Exception as error:
            raise ValueError(f"{name}: {error}") from error

    splits = {}
    for split, batches in (("train", version.train), ("test", (version.test,))):
        images, labels = map(np.concatenate, zip(*map(batch, batches), strict=True))
        splits[split] = Listing.numbered(split, images.reshape(-1, 3, 32, 32), labels, names)
    return Catalog(f"CIFAR-{version.classes}", splits)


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
    """A pickle's plain values and flat byte arrays. Nothing that it names is imported or called."""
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
