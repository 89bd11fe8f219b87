"""Copying each image into a folder for its class. No file is moved, and none is written over."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePath

from ..._support.errors import InputError
from ..._support.files import as_path
from ..._support.messages import option
from ...images import Images
from ...images.originals import Files

# As class folders say that their images have no label.
_NO_LABEL = "unlabeled"
# What would leave the folder, hide it, or be refused by some file system; and Windows' names for devices.
_UNSAFE = re.compile(
    r'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$|^(?=(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|$)).',
    re.IGNORECASE,
)


def check_sorting(folder: Path, images: object, parts: Sequence[Images], classes: Sequence[str]) -> None:
    """Before the work, so that a folder that cannot be used costs no time."""
    flag = option("sort_into", folder)
    if not all(isinstance(part.originals, Files) for part in parts):
        raise InputError(f"{flag} copies files, and these images are not files of their own")
    check_new_folder(flag, folder, images)
    if len({safe_name(name).casefold() for name in classes}) < len(classes):
        raise InputError(f"{flag}: two classes differ only in letter case, and some disks would mix them")


def check_new_folder(flag: str, folder: Path, images: object) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{flag} is not an empty folder; name a new one")
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{flag} cannot be made, since {nearest} is not a folder that you can write to")
    if isinstance(images, str | Path) and folder.resolve().is_relative_to(
        as_path(images, "images").resolve()
    ):
        raise InputError(f"{flag} lies among the images, where its files would count as more of them")


def sort_into(folder: Path, parts: Sequence[Images], labels: Sequence[str]) -> None:
    """An image keeps its name, and the folders above it too if names would otherwise clash."""
    sources = [Path(part.originals.path(row)) for part in parts for row in part.rows]  # type: ignore[union-attr]
    depth = 1
    while len({_tail(path, depth).as_posix().casefold() for path in sources}) < len(set(sources)):
        if (depth := depth + 1) > max(len(path.parts) for path in sources):
            break
    for source, label in dict(zip(sources, labels, strict=True)).items():
        target = folder / (safe_name(label) or _NO_LABEL) / _tail(source, depth)
        target.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as original, target.open("xb") as copy:
            shutil.copyfileobj(original, copy)
        shutil.copystat(source, target)


def _tail(path: Path, depth: int) -> PurePath:
    return PurePath(*[part for part in path.parts[1:] if part != ".."][-depth:])


def safe_name(label: str) -> str:
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", label)
