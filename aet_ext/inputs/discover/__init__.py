"""Works out what was given: a path, a list of paths, or images in memory."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from ..._support import messages
from ..._support.errors import InputError
from ...images.decode.deep import channels_first, one_channels_first
from ...images.decode.pillow import CONVERT_DICOM
from ...images.originals import Arrays, Files
from ..class_names import Vouched, way_through
from ..datasets import imagenet, places, read_packed
from ..listing import Catalog, Listing
from ..tables.apply import Labelling, refuse_columns, relabelled, without_blanks
from ..tables.parse import NO_COLUMNS, Columns
from . import arrays
from .folders import left_out, read_folders
from .walk import FolderRules, is_dicom, walk

if TYPE_CHECKING:
    from ..masks import Legend

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar")
_KINDS = "a path, a list of paths or Pillow images, an array or a tensor"


@dataclass(frozen=True)
class Given:
    """A caller's images and labels, and how to read them.

    Attributes:
        images: The path of a folder, an image, a file of arrays or a data set; a list of paths; a Pillow
            image, an array or a tensor, or a list of those.
        labels: In place of folder names or a data set's own: the path of a table or of a folder of tables, a
            DataFrame, a mapping from path to class, or a sequence in the images' order.
        masks: For `find_masks`: a folder, a file of shapes, one image's mask, or a list in the images' order
            of arrays, tensors, Pillow images, paths and None.
        ignore: The stored value or colour that means "not labelled", or "none" if every one is a class.
    """

    images: Any
    labels: Any = None
    columns: Columns = NO_COLUMNS  # Those that the table must have.
    skip_bad: bool = False
    no_labels: bool = False  # Whether to drop the labels that folder names or a data set give.
    usual_columns: Columns = NO_COLUMNS  # A run's own, which apply if the table has them.
    rules: FolderRules | None = None  # A run's own, so that it finds the images that it was trained on.
    as_given: bool = False  # Whether every label is a class, and every picture an image to learn from.
    usual_classes: tuple[str, ...] = ()  # A run's own, which stay classes whatever they look like.
    masks: Any = None
    classes: tuple[str, ...] = ()  # The names of the masks' classes, from 0.
    ignore: int | str | None = None
    legend: "Legend | None" = None  # A run's own, so that later masks get its classes.

    def find(self) -> Catalog:
        """Lists the images without decoding them."""
        rules, vouched = self.rules or FolderRules(), Vouched(self.usual_classes, self.as_given)
        if isinstance(self.images, str | os.PathLike):
            root, catalog = _read_path(Path(os.path.expanduser(self.images)), rules)
        else:
            root, catalog = Path(), _read_memory(self.images)
        if self.no_labels:
            catalog = relabelled(catalog, {})
        elif self.labels is None or not rules.trusts_tables:
            catalog = without_blanks(catalog, vouched)
        if self.labels is None:
            refuse_columns(self.columns)
        else:
            labelling = Labelling(
                catalog, root, self.columns, self.usual_columns, vouched, rules.trusts_tables
            )
            catalog = labelling.apply(self.labels)
        _check_spelling(catalog, vouched, within_splits=self.rules is None)
        return catalog


def find_images(images: Any, labels: Any = None, **options: Any) -> Catalog:
    return Given(images, labels, **options).find()


def demo_path() -> Path:
    """The cut of Fashion-MNIST that ships in the package."""
    return Path(__file__).parents[1] / "demo"


def _read_path(path: Path, rules: FolderRules) -> tuple[Path, Catalog]:
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        return (path, _read_folder(path, rules)) if path.is_dir() else (path.parent, _read_file(path))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _read_file(path: Path) -> Catalog:
    if path.suffix.lower() in arrays.SUFFIXES:
        return arrays.read_arrays(path.parent, [path.name])
    if found := read_packed([path]):
        return found
    if path.name.lower().endswith(_ARCHIVES):
        raise InputError(f"{path} is an archive: unpack it, and give the folder")
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".ods"):
        raise InputError(
            f"{path} is a table: give the folder of images here, "
            f"and the table with {messages.option('labels', ...)}"
        )
    return Catalog("a single file", {"train": Listing.of(Files(path.parent, [path.name], path.name))})


def _read_folder(root: Path, rules: FolderRules) -> Catalog:
    if (root / places.LISTS).is_dir():
        return places.read(root)
    tree = walk(root, rules)
    # A data set's files at the top outrank the pictures of its documentation.
    candidates = [name for name in tree.others if not tree.images or "/" not in name]
    if catalog := read_packed(root / name for name in candidates):
        if count := sum(map(len, tree.images.values())):
            catalog.remarks += (f"left out {count:,} image files",)
        return catalog
    images, others = tree.images, tree.others
    if not images and (names := [name for name in others if name.lower().endswith(arrays.SUFFIXES)]):
        if not (pictures := arrays.one_an_image(root, names)):
            return arrays.read_arrays(root, names)
        for *folder, name in (path.split("/") for path in pictures):
            images.setdefault(tuple(folder), []).append(name)
        others = sorted(set(others).difference(pictures))
    if images:
        masks = rules.take_out_masks(images)
        catalog = read_folders(root, images)
        catalog.remarks += (
            *left_out(masks, "in folders of masks"),
            *left_out(others, "not in an image format"),
            *left_out(tree.runs, "run folder" if len(tree.runs) == 1 else "run folders"),
        )
        return imagenet.label_validation(root, catalog)
    if archives := [name for name in others if name.lower().endswith(_ARCHIVES)]:
        raise InputError(f"no images in {root}: unpack {archives[0]} first")
    hint = f", only files such as {others[0]!r}" if others else ""
    advice = "JPEG, PNG, BMP, WebP, TIFF, GIF, HEIC and .npy can be read"
    if any(is_dicom(root / name) for name in others[:10]):
        advice = f"DICOM is not read. {CONVERT_DICOM}"
    elif others:
        advice += "; save any other kind as TIFF, with one slice a file"
    raise InputError(f"no images in {root}{hint}. {advice}")


def _read_memory(images: Any) -> Catalog:
    if isinstance(images, torch.Tensor) or (
        isinstance(images, np.ndarray) and images.dtype.kind not in "OUT"
    ):
        stack = channels_first(_as_array(images), "the array of images")
        return Catalog("an array", {"train": Listing.of(Arrays("", stack))})
    if isinstance(images, Image.Image):
        images = [images]
    if isinstance(images, Mapping | set | frozenset | bytes) or not isinstance(images, Iterable):
        raise InputError(f"the images must be {_KINDS}, not {type(images).__name__}")
    if hasattr(images, "columns"):
        raise InputError("the images are a table: give its column of paths, and the table as the labels")
    items = list(images)
    if not items:
        raise InputError("the list of images is empty")
    if all(isinstance(item, str | os.PathLike) for item in items):
        names = [str(os.fspath(item)) for item in items]
        if unusable := [name for name in names if not name or "\0" in name]:
            raise InputError(f"image {names.index(unusable[0])} is {unusable[0]!r}, which is not a path")
        paths = [os.path.join(os.getcwd(), os.path.expanduser(name)) for name in names]
        return Catalog("a list of files", {"train": Listing.of(Files(Path("/"), paths, "", names))})
    pictures = [_picture(item, number, items) for number, item in enumerate(items)]
    return Catalog("a list of images", {"train": Listing.of(Arrays("", pictures))})


def _picture(item: Any, number: int, items: list[Any]) -> np.ndarray | Image.Image:
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, np.ndarray | torch.Tensor):
        return one_channels_first(_as_array(item), f"image {number}")
    if isinstance(item, str | os.PathLike):
        number, item = next(pair for pair in enumerate(items) if not isinstance(pair[1], str | os.PathLike))
        raise InputError(f"image {number} is {type(item).__name__}, in a list of paths")
    raise InputError(f"image {number} is {type(item).__name__}; the images must be {_KINDS}")


def _as_array(images: np.ndarray | torch.Tensor) -> np.ndarray:
    if isinstance(images, np.ndarray):
        return images
    return (images.float() if images.dtype == torch.bfloat16 else images).numpy(force=True)


def _check_spelling(catalog: Catalog, vouched: Vouched, within_splits: bool) -> None:
    """`Cat` in train and `cat` in test would otherwise score zero without a word.

    A stored run may be given folders that are not classes at all, so it does not look `within_splits`.
    """
    splits: dict[str, str] = {}
    for split, listing in catalog.splits.items():
        splits |= {
            name: split for name, count in catalog.counts(listing).items() if count and name not in splits
        }
    if (twins := vouched.twins(splits)) and (within_splits or splits[twins[0]] != splits[twins[1]]):
        first, second = twins
        raise InputError(
            f"the class {first!r} of {splits[first]} is spelt {second!r} in {splits[second]}: "
            f"give them the same name. {way_through('they are two classes')}"
        )
