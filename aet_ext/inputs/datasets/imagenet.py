"""ImageNet: class folders, but for a flat validation folder whose labels are kept elsewhere."""

import csv
import io
import re
import tarfile
from pathlib import Path, PurePosixPath

from ..._support.errors import InputError, reading
from ..listing import Catalog, Listing

_VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_\d{8}")
_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
_KAGGLE_TABLE = "LOC_val_solution.csv"


def label_validation(root: Path, found: Catalog) -> Catalog:
    """Returns any other folder's `found` as it is."""
    name = "val" if "val" in found.splits else "train"  # The validation folder may be given alone.
    split = found.splits.get(name)
    if split is None or (split.labels >= 0).any() or not _VALIDATION_IMAGE.fullmatch(_stem(split, 0)):
        return found
    # Kaggle's copy keeps its table four levels above the images.
    root = root.resolve()
    first = root / split.originals.name(0)
    places = [
        folder for depth, folder in enumerate(first.parents) if depth <= 4 or folder.is_relative_to(root)
    ]
    labels = next(filter(None, map(_validation_labels, places)), None)
    if labels is None:
        remark = f"ImageNet's validation labels need {_DEVKIT}.tar.gz or {_KAGGLE_TABLE} beside the folder"
        return Catalog(found.description, found.splits, (*found.remarks, remark))
    stems = [_stem(split, row) for row in range(len(split.originals))]
    if stray := next((stem for stem in stems if stem not in labels), None):
        raise InputError(f"ImageNet's validation labels do not cover {stray} in {first.parent}")

    splits = {**found.splits, name: Listing.of(split.originals, map(labels.get, stems))}
    remarks = tuple(remark for remark in found.remarks if _DEVKIT not in remark)
    if "test" in splits and (splits["test"].labels < 0).all():
        del splits["test"]
        remarks += ("left out the test images, whose labels are not public",)
    return Catalog("ImageNet", splits, remarks)


def _stem(split: Listing, row: int) -> str:
    return split.originals.name(row).rpartition("/")[2].partition(".")[0]


def _validation_labels(folder: Path) -> dict[str, str] | None:
    if (data := folder / _DEVKIT / "data").is_dir():
        with reading(data, "ImageNet's devkit"):
            return _from_devkit(*((data / name).read_bytes() for name in _DEVKIT_FILES))
    if (packed := folder / f"{_DEVKIT}.tar.gz").is_file():
        with reading(packed, "ImageNet's devkit"), tarfile.open(packed) as archive:
            files = {PurePosixPath(member.name).name: archive.extractfile(member) for member in archive}
            return _from_devkit(*(file.read() for name in _DEVKIT_FILES if (file := files[name])))
    if (table := folder / _KAGGLE_TABLE).is_file():
        with (
            reading(table, "ImageNet's validation labels"),
            table.open(encoding="utf-8", newline="") as lines,
        ):
            return {row["ImageId"]: row["PredictionString"].split()[0] for row in csv.DictReader(lines)}
    return None


def _from_devkit(meta: bytes, ground_truth: bytes) -> dict[str, str]:
    from scipy.io import loadmat

    # The devkit's numbers are not the order of the sorted folders, so they are turned into names.
    synsets = loadmat(io.BytesIO(meta))["synsets"].ravel()
    names = {int(synset["ILSVRC2012_ID"].item()): str(synset["WNID"].item()) for synset in synsets}
    return {
        f"ILSVRC2012_val_{line:08}": names[int(label)] for line, label in enumerate(ground_truth.split(), 1)
    }
