"""Which file each scene's mask and other pictures go to."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .._support import messages
from .._support.errors import InputError
from .._support.files import below, common_folder
from ..images import Scene
from ..images.originals import Files
from .masks import mask_suffix
from .own_folder import on_any_disk


class Names(NamedTuple):
    """Under the folder, with forward slashes."""

    mask: str
    objects: str
    confidence: str


def name_files(scenes: Sequence[Scene]) -> list[Names]:
    """After the images' stems, in their subfolders. Images that share a stem keep their whole names."""
    listed = [each.path for each in scenes if isinstance(each.originals, Files) and each.originals.is_listed]
    root = common_folder(os.path.dirname(os.path.abspath(path or "")) for path in listed)
    paths = [_relative(scene, root) for scene in scenes]
    stems = [str(path.with_suffix("")) for path in paths]
    counts = Counter(map(on_any_disk, stems))
    if shared := [number for number, stem in enumerate(stems) if counts[on_any_disk(stem)] > 1]:
        for number in shared:
            stems[number] = str(paths[number])
        example = stems[shared[0]] + mask_suffix(scenes[shared[0]])
        messages.note(f"{len(shared):,} images share a stem, so their masks have names such as {example}")
    return [
        Names(stem + mask_suffix(scene), f"objects/{stem}.tif", f"confidence/{stem}.png")
        for scene, stem in zip(scenes, stems, strict=True)
    ]


def refuse_clashes(files: Iterable[tuple[str, str]]) -> None:
    """`files` are pairs of a file's name and its image's. One file may also be another's folder."""
    owners: dict[str, str] = {}
    folders: dict[str, str] = {}
    for name, image in files:
        key = on_any_disk(name)
        parents = list(map(str, PurePosixPath(key).parents))
        for other in filter(None, [folders.get(key), *map(owners.get, [key, *parents])]):
            raise InputError(
                f"the results for {other!r} and {image!r} would get the same name on some disks, at {name}: "
                "rename one, or leave it out"
            )
        owners[key] = image
        folders |= dict.fromkeys(parents, image)


def _relative(scene: Scene, root: Path) -> PurePosixPath:
    if not isinstance(files := scene.originals, Files):
        return PurePosixPath(re.sub(r"[^\w-]+", "_", scene.name).strip("_"))
    path = below(files.path(scene.row), root) if files.is_listed else files.relative(scene.row)
    return PurePosixPath(Path(path).as_posix())
