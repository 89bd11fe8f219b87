"""MNIST's IDX files, plain or compressed, which Fashion-MNIST, KMNIST and EMNIST use too."""

import gzip
import lzma
import math
import re
from pathlib import Path

import numpy as np

from ..._support.errors import InputError, reading
from ...images.originals import Arrays
from ..listing import Catalog, Listing

FILE = re.compile(r"(?P<set>.*?)(?P<split>train|t10k|test)-images[-.]idx3-ubyte(\.gz|\.xz)?")


def read(paths: list[Path]) -> Catalog:
    chosen: dict[str, Path] = {}
    sets = set()
    for path in sorted(paths):  # A plain file sorts before the archive that it came from.
        match = FILE.fullmatch(path.name)
        assert match is not None
        sets.add(match["set"])
        chosen.setdefault("train" if match["split"] == "train" else "test", path)
    if len(sets) > 1:
        raise InputError(
            f"{paths[0].parent} holds IDX files of {len(sets)} data sets: give each its own folder"
        )
    return Catalog("IDX files", {split: _read_split(path) for split, path in chosen.items()})


def read_array(path: Path, dimensions: int) -> np.ndarray:
    with reading(path, "an IDX file"):
        content = path.read_bytes()
        if path.suffix in (".gz", ".xz"):
            content = gzip.decompress(content) if path.suffix == ".gz" else lzma.decompress(content)
        if content[:4] != bytes([0, 0, 8, dimensions]):
            raise ValueError(f"its header is not that of bytes in {dimensions} dimensions")
        shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions)
        if len(values) != math.prod(shape):
            raise ValueError(f"it holds {len(values):,} values where its header says {math.prod(shape):,}")
        return values.reshape(shape)


def _read_split(path: Path) -> Listing:
    images = read_array(path, 3)[:, None]
    if path.name.startswith("emnist"):  # Stored column by column.
        images = images.swapaxes(2, 3)
    title = path.name.removesuffix(".gz").removesuffix(".xz")
    stem = re.sub(r"images([-.])idx3", r"labels\1idx1", title)
    candidates = (path.with_name(stem + suffix) for suffix in ("", ".gz", ".xz"))
    labels = next(filter(Path.is_file, candidates), None)
    if labels is None:
        return Listing.of(Arrays(title, images))
    with reading(labels, f"the labels of {path.name}"):
        classes = path.with_name("classes.txt")
        names = classes.read_text(encoding="utf-8-sig").strip().splitlines() if classes.is_file() else None
        return Listing.numbered(title, images, read_array(labels, 1), names)
