"""Paths from callers, and writing a file so that it is whole or absent, whenever the process dies."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO

from .errors import InputError
from .messages import option

PARTIAL = ".partial"


def as_path(given: object, keyword: str, suffix: str = "") -> Path:
    if not isinstance(given, str | os.PathLike) or given == "":
        raise InputError(f"{keyword}: expected a path, got {given!r}")
    # Path.expanduser would raise on a file called `~photo.jpg`.
    path = Path(os.path.expanduser(given))
    if not path.name.lower().endswith(suffix):
        raise InputError(f"{option(keyword, path)}: expected a name that ends in {suffix}")
    return path


def common_folder(folders: Iterable[str | Path]) -> Path:
    """An empty path if there is none, as for folders on two of Windows' drives."""
    try:
        return Path(os.path.commonpath(list(folders)))
    except ValueError:
        return Path()


def below(path: str | Path, common: Path) -> PurePath:
    """From the absolute `common_folder`, or else from a folder that is named after the drive."""
    drive, *rest = Path(os.path.abspath(path)).parts
    return PurePath(*[re.sub(r"\W", "", drive), *rest][len(common.parts) :])


@contextmanager
def atomic_file(path: Path, tag: str = "") -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block ends well. Writers that hold no lock need their own `tag`."""
    partial = path.with_name(path.name + tag + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # A failed write, as on a full disk, does not say which file it was.
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)
