"""The image files under a folder, without the clutter that systems and tools leave there."""

import errno
import os
import re
import stat
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._support.errors import InputError, reading
from ...images.decode.pillow import is_heif
from ...images.decode.tiff import TIFF_STARTS
from ..listing import IMAGE_WORDS
from .folders import Folder

_IMAGE_SUFFIX = re.compile("jpe?g|jpe|jfif|png|bmp|webp|tiff?|gif|hei[cf]|hif|avif|jp2|p[pgbn]m")
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a")
# Notes and sidecars: not worth opening, nor mentioning.
_TEXT_SUFFIX = re.compile("txt|md|rst|[ct]sv|xls[xmb]?|ods|jsonl?|xm[lp]|ya?ml|toml|html|ini|py|ipynb")
_MASKS = re.compile("masks?|labels?|annotations?|segmentations?|gt|ground.?truth", re.IGNORECASE)
_DEEPEST = 100
PREDICTED = ".aet-predict"  # In a folder of predicted masks: a line with the name and hash of each file.
_CLUTTER = re.compile(
    r"\..*|__macosx|__pycache__|thumbs\.db|@eadir|\$recycle\.bin|system volume information|lost\+found",
    re.IGNORECASE,
)


class Tree(NamedTuple):
    images: dict[tuple[str, ...], list[str]]  # Folder, as parts below the root, to sorted file names.
    others: list[str]  # Paths of broken links, and of files that are neither images, text nor clutter.
    runs: list[str]  # Run folders kept beside the data: their figures are not training images.
    texts: list[str]  # Notes and sidecars, some of which may hold shapes.


class FolderRules:
    """What in a folder is not among its images. A stored run may need the rules that it was trained by."""

    trusts_tables = False
    not_images: Collection[str] = ()  # Paths below the folder, such as those of its masks.

    def is_run(self, folder: str, files: Collection[str]) -> bool:
        """Or the masks that one has drawn. Other tools write a `run.json` too."""
        if os.path.exists(os.path.join(folder, PREDICTED)):
            return True
        with reading(Path(folder, "run.json"), "a run's record"):
            return "run.json" in files and b'"written_by": "aet-ext' in Path(folder, "run.json").read_bytes()

    def take_out_masks(self, images: dict[Folder, list[str]]) -> list[str]:
        """Removes `masks` that lie beside `images`, and returns their paths. Elsewhere it may be a class."""
        with_images = {
            folder[:depth]
            for folder in images
            for depth, name in enumerate(folder)
            if name.lower() in IMAGE_WORDS - {"data"}
        }
        masks = [
            folder
            for folder in images
            if any(
                _MASKS.fullmatch(name) and folder[:depth] in with_images for depth, name in enumerate(folder)
            )
        ]
        return ["/".join((*folder, name)) for folder in masks for name in images.pop(folder)]


def walk(root: Path, rules: FolderRules) -> Tree:
    tree, real = Tree({}, [], [], []), root.resolve()
    _visit(str(root), (), frozenset(map(str, (real, *real.parents))), tree, rules)
    return tree


def _visit(folder: str, parts: Folder, ancestors: frozenset[str], tree: Tree, rules: FolderRules) -> None:
    if len(parts) > _DEEPEST:
        raise InputError(f"folders are nested more than {_DEEPEST} deep under {'/'.join(parts[:3])}/")
    try:
        with os.scandir(folder) as scan:
            entries = [
                (entry.name, _is_folder(entry)) for entry in scan if not _CLUTTER.fullmatch(entry.name)
            ]
    except OSError as error:
        raise InputError(f"cannot list {folder}: {error.strerror}") from error
    if parts and rules.is_run(folder, [name for name, is_folder in entries if not is_folder]):
        tree.runs.append("/".join(parts))
        return
    entries.sort(key=lambda entry: (unicodedata.normalize("NFC", entry[0]), entry[0]))
    prefix = os.path.join(folder, "")
    for name, is_folder in entries:
        suffix = name.rpartition(".")[2].lower() if "." in name else ""
        path = prefix + name
        if is_folder:
            if (real := os.path.realpath(path)) not in ancestors:  # Else a link back up: a loop.
                _visit(path, (*parts, name), ancestors | {real}, tree, rules)
        elif rules.not_images and "/".join((*parts, name)) in rules.not_images:
            continue
        elif _TEXT_SUFFIX.fullmatch(suffix):
            tree.texts.append("/".join((*parts, name)))
        elif _IMAGE_SUFFIX.fullmatch(suffix) or _starts_as_image(path, suffix):
            tree.images.setdefault(parts, []).append(name)
        elif not name.lower().startswith(("readme", "licen")) and _is_file_or_gone(path):
            tree.others.append("/".join((*parts, name)))


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() == ".dcm":
        return True
    with suppress(OSError), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"
    return False


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link to itself.
        return False


def _is_file_or_gone(path: str) -> bool:
    """A link to nowhere may be a whole class, on a disk that is not mounted."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except OSError as error:
        return error.errno != errno.ELOOP


def _starts_as_image(path: str, suffix: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        start = file.read(12)
    # Camera raw files are TIFFs too, but their first page is a thumbnail.
    tiff = not suffix and start.startswith(TIFF_STARTS)
    return tiff or start.startswith(_IMAGE_STARTS) or start[8:] == b"WEBP" or is_heif(start)
