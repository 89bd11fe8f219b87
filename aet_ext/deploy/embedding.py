"""Features to an `.npz` file, a batch at a time: `numpy.savez` would need them all in memory."""

import itertools
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from ..inference.features import pooled_features
from ..runs.folder import Run
from .inputs import AllImages
from .output import new_file

_NAMES_AT_ONCE = 4096


def embed(
    run: Run, path: Path, out: Path, device: torch.device, *, pool: int, skip_bad: bool, overwrite: bool
) -> tuple[int, ...]:
    """Writes the arrays `features` and `paths`. Returns the former's shape, in the first process."""
    with new_file(out, overwrite) as file:
        model = run.model_for_use(device)
        images = AllImages.load(run, path, skip_bad=skip_bad)
        batches = images.map(lambda split: pooled_features(model, split, pool=pool))
        if file is None:
            deque(batches, maxlen=0)
            return ()
        with zipfile.ZipFile(file, "w") as archive:
            _write_array(archive, "paths", len(images), _name_arrays(images))
            return _write_array(archive, "features", len(images), (batch.numpy() for batch in batches))


def _name_arrays(images: AllImages) -> Iterator[np.ndarray]:
    # Fixed-width text loads without pickle.
    dtype = np.dtype(f"U{max(map(len, images.names()))}")
    names = images.names()
    while chunk := list(itertools.islice(names, _NAMES_AT_ONCE)):
        yield np.array(chunk, dtype)


def _write_array(
    archive: zipfile.ZipFile, name: str, rows: int, parts: Iterator[np.ndarray]
) -> tuple[int, ...]:
    first = next(parts)
    shape = (rows, *first.shape[1:])
    header = {"descr": np.lib.format.dtype_to_descr(first.dtype), "fortran_order": False, "shape": shape}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for part in itertools.chain([first], parts):
            member.write(part.tobytes())
    return shape
