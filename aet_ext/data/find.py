"""Works out what a path holds."""

from pathlib import Path

from .._support.errors import InputError
from . import arrays
from .datasets import imagenet, places
from .datasets.packed import read_packed
from .folders import read_folders
from .labelling import apply_table
from .listing import Catalog, Found, Split, assemble
from .sources import FileSource
from .walk import walk

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".7z", ".rar")


def find_images(path: Path, labels: Path | None = None) -> Catalog:
    """`path` is a folder, an image, a file of arrays or a data set as distributed.

    `labels` is a table that takes the place of folder names or a data set's own labels.
    """
    path = Path(path)
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        root, found = (path, _read_folder(path)) if path.is_dir() else (path.parent, _read_file(path))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
    if labels is not None:
        found = apply_table(found, root, Path(labels))
    return assemble(found)


def demo_path() -> Path:
    """The cut of Fashion-MNIST that ships in the package."""
    return Path(__file__).with_name("demo")


def _read_file(path: Path) -> Found:
    if path.suffix.lower() in arrays.SUFFIXES:
        return arrays.read_arrays(path.parent, [path.name])
    if found := read_packed([path]):
        return found
    if path.name.lower().endswith(_ARCHIVES):
        raise InputError(f"{path} is an archive: unpack it, and give the folder")
    if path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"{path} is a table: give the folder of images here, and the table with --labels")
    source = FileSource(path.parent, [path.name], path.name)
    return Found("a single file", {"train": Split.named(source, [None])})


def _read_folder(root: Path) -> Found:
    if (root / places.LISTS).is_dir():
        return places.read(root)
    tree = walk(root)
    # A data set's files at the top outrank the pictures of its documentation.
    candidates = [name for name in tree.others if not tree.images or "/" not in name]
    if found := read_packed(root / name for name in candidates):
        count = sum(map(len, tree.images.values()))
        return found._replace(remarks=(*found.remarks, *[f"left out {count:,} image files"] * bool(count)))
    if tree.images:
        return imagenet.label_validation(root, read_folders(root, tree))
    if names := [name for name in tree.others if name.lower().endswith(arrays.SUFFIXES)]:
        return arrays.read_arrays(root, names)
    if archives := [name for name in tree.others if name.lower().endswith(_ARCHIVES)]:
        raise InputError(f"no images in {root}: unpack {archives[0]} first")
    hint = f", only files such as {tree.others[0]!r}" if tree.others else ""
    raise InputError(f"no images in {root}{hint}. JPEG, PNG, BMP, WebP, TIFF, GIF and HEIC can be read")
