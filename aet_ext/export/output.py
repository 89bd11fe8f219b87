"""The file that a caller asks for: written by one process, whole or absent, never over another unasked."""

import glob
import os
import re
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._support import processes
from .._support.errors import InputError, Interrupted, stopping_signals
from .._support.files import PARTIAL, atomic_file
from .._support.messages import option


@contextmanager
def new_file(path: Path | None, overwrite: bool) -> Iterator[BinaryIO | None]:
    """A file that becomes `path` if the block ends well; `None` with no path, or in a later process.

    Enter it before the work, so that a path that cannot be used costs no time.
    """
    if path is None:
        yield None
        return
    with ExitStack() as stack:
        file, problem = None, None
        if processes.is_first():
            try:
                _require_free(path, overwrite)
                path.parent.mkdir(parents=True, exist_ok=True)
                remove_stale_partials(path.parent, glob.escape(path.name))
                stack.enter_context(unwinding_on_signals(f"{path} was not written"))
                file = stack.enter_context(atomic_file(path, f".{os.getpid()}"))
            except InputError as error:
                problem = str(error)
            except OSError as error:
                problem = f"{option('out', path)} cannot be written: {error.strerror}"
        if problem := processes.from_first(problem):
            raise InputError(problem)
        yield file
        if file is not None:
            _require_free(path, overwrite)


def _require_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise InputError(
            f"{option('out', path)} is {'a folder' if path.is_dir() else 'not a plain file'}; name a file"
        )
    if os.path.lexists(path) and not overwrite:
        raise InputError(
            f"{option('out', path)} exists already; choose another name, or add {option('overwrite', True)}"
        )


@contextmanager
def unwinding_on_signals(outcome: str) -> Iterator[None]:
    """Schedulers stop jobs by SIGTERM, and terminals by SIGHUP, which would leave the partial file behind."""

    def stop(number: int, _frame: object) -> None:
        raise Interrupted(f"stopped; {outcome}", number)

    previous = {number: signal.signal(number, stop) for number in stopping_signals()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def remove_stale_partials(folder: Path, pattern: str) -> None:
    """Each is named after its writer's process, and is stale once that is gone."""
    for partial in folder.glob(f"{pattern}.*{PARTIAL}"):
        writer = partial.stem.rpartition(".")[2]
        if re.fullmatch(r"[1-9][0-9]{0,8}", writer) and not _is_running(int(writer)):
            with suppress(OSError):  # Another user's, in a shared folder.
                partial.unlink()


def _is_running(process: int) -> bool:
    import psutil

    return psutil.pid_exists(process)
