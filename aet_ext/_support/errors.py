"""Errors that the `aet` command reports in a line, with no traceback."""

import difflib
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# What a terminal sends when it is closed.
if sys.platform == "win32":
    HANG_UP = signal.SIGBREAK
else:
    HANG_UP = signal.SIGHUP


class InputError(ValueError):
    """An image, label, run or option cannot be used. The message names it, and the command exits with 2.

    Example:
        >>> try:
        ...     aet_ext.Run("nowhere")
        ... except aet_ext.InputError as error:
        ...     print(error)
        nowhere is not a run: no such folder
    """


class Stopped(RuntimeError):
    """The input was in order, but the work could not go on. The command exits with 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. The command exits with 128 plus the signal's number.

    It is no `Exception`, or a decoder's guard would take it for a damaged file.
    """

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def stopping_signals() -> list[signal.Signals]:
    """Those that ask for an orderly stop, if this thread may handle them. `nohup` takes SIGHUP away."""
    if threading.current_thread() is not threading.main_thread():
        return []
    hangs_up = signal.getsignal(HANG_UP) is not signal.SIG_IGN
    return [signal.SIGTERM, HANG_UP] if hangs_up else [signal.SIGTERM]


def choose(given: object, known: Iterable[str], what: str) -> str:
    """`given`, if it is one of `known`; otherwise an error with the nearest of them."""
    known = list(known)
    if isinstance(given, str) and given in known:
        return given
    near = difflib.get_close_matches(str(given).lower(), known, n=1)
    hint = f"did you mean {near[0]!r}? " if near else ""
    raise InputError(f"unknown {what} {given!r}: {hint}The choices are {', '.join(known) or 'none'}")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns a parser's complaint into an error that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Parsers answer damage with a dozen kinds of exception.
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise InputError(f"cannot read {path} as {kind}: {detail}") from error
