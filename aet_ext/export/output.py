"""The file that a caller asks for: written by one process, whole or absent, never over another unasked."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from .._support import processes
from .._support.errors import InputError, Interrupted
from .._support.files import atomic_file
from .._support.messages import option


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[BinaryIO | None]:
    """A file that becomes `path` if the block ends well; `None` in all processes but the first.

    Enter it before the work, so that a path that cannot be used costs no time.
    """
    with ExitStack() as stack:
        file, problem = None, None
        if processes.is_first():
            try:
                _require_free(path, overwrite)
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_unwinding_on_sigterm(path))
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
def _unwinding_on_sigterm(path: Path) -> Iterator[None]:
    """Schedulers and `torchrun` stop jobs by SIGTERM, which would leave the partial file behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(number: int, _frame: object) -> None:
        raise Interrupted(f"stopped; {path} was not written", number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
