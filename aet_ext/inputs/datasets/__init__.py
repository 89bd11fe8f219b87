"""Public data sets, read in place as they are distributed, and known by the names of their files."""

from collections.abc import Iterable
from pathlib import Path

from ..._support.errors import InputError
from ..listing import Catalog
from . import cifar, idx, svhn

_FORMATS = {"CIFAR": cifar, "SVHN": svhn, "IDX": idx}


def read_packed(paths: Iterable[Path]) -> Catalog | None:
    """None if these files are no such data set."""
    groups: dict[tuple[str, Path], list[Path]] = {}
    for path in sorted(paths):
        for name, reader in _FORMATS.items():
            if reader.FILE.fullmatch(path.name) and path.is_file() and cifar.is_marker(path):
                groups.setdefault((name, path.parent), []).append(path)
    # torchvision leaves CIFAR's archive beside the folder that it unpacked.
    for name, folder in list(groups):
        if name == "CIFAR" and len(groups.get((name, folder.parent), [])) == 1:
            archive = groups[name, folder.parent][0]
            if archive.suffix == ".gz" and archive.name.split("-")[:2] == folder.name.split("-")[:2]:
                del groups[name, folder.parent]
    if not groups:
        return None
    if len(groups) > 1:
        places = ", ".join(f"{name} in {folder}" for name, folder in groups)
        raise InputError(f"found several data sets ({places}): give a folder that holds one")
    (((name, _), files),) = groups.items()
    return _FORMATS[name].read(files)
