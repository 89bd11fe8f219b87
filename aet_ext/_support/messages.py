"""What the package says: notes through `logging`, progress bars, and options in the caller's own spelling."""

import itertools
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from tqdm import tqdm

from . import processes

logger = logging.getLogger("aet_ext")
_from_command: ContextVar[bool] = ContextVar("from_command", default=False)
# The progress bars that still exist, oldest first, for showing elsewhere than in a terminal.
bars: WeakValueDictionary[int, tqdm] = WeakValueDictionary()
_numbers = itertools.count()

_FLAGS = {"start_from": "--from", "settings": "--set"}
_OPPOSITES = {"upright": "--no-up", "pretrained": "--no-pretrained"}
_PLACEHOLDERS = {
    "labels": "FILE",
    "masks": "MASKS",
    "examples": "DATA",
    "start_from": "RUN",
    "teacher": "RUN",
}


class _StandardError(logging.Handler):
    """Shows notes above any progress bar, unless the caller has a handler that will get them."""

    def emit(self, record: logging.LogRecord) -> None:
        theirs = len(logger.handlers) > 1 or (logger.propagate and logging.getLogger().handlers)
        if _from_command.get() or not theirs:
            tqdm.write(self.format(record), file=sys.stderr)


logger.addHandler(_StandardError())
logger.setLevel(logger.level or logging.INFO)


def note(message: str) -> None:
    if processes.is_first():
        logger.info(message)


def warn(message: str) -> None:
    """For what changes the meaning of a result, and so is shown to a caller who has turned notes off."""
    if processes.is_first():
        logger.warning(message)


def result(text: str, *, is_warning: bool = False) -> None:
    """An outcome: standard output for the command, and one more note for Python."""
    if not _from_command.get():
        (warn if is_warning else note)(text)
    elif processes.is_first():
        print(text)


def progress(description: str, total: int, unit: str, *, any_process: bool = False, **options: Any) -> tqdm:
    """`any_process` is for work that whichever process comes first does for all."""
    if not (logger.isEnabledFor(logging.INFO) and (any_process or processes.is_first())):
        options["disable"] = True
    # A log file keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 15.0
    bar = tqdm(
        desc=description,
        total=total,
        unit=unit,
        file=sys.stderr,
        mininterval=interval,
        maxinterval=max(interval, 10.0),
        dynamic_ncols=True,
        **options,
    )
    bars[next(_numbers)] = bar
    return bar


@contextmanager
def from_command() -> Iterator[None]:
    """Messages made inside name flags. Outside, they name keywords."""
    token = _from_command.set(True)
    try:
        yield
    finally:
        _from_command.reset(token)


def either(command: str, python: str) -> str:
    return command if _from_command.get() else python


def option(keyword: str, value: object = None) -> str:
    """`option("skip_bad", True)` is `--skip-bad` or `skip_bad=True`. The value `...` stands for any."""
    flag = _FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
    flag = _OPPOSITES.get(keyword, flag) if value is False else flag
    if value is None:
        return either(flag, keyword)
    if value is ...:
        return either(f"{flag} {_PLACEHOLDERS.get(keyword, 'NAME')}", f"{keyword}=...")
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return either(flag if isinstance(value, bool) else f"{flag} {value}", f"{keyword}={value!r}")


def setting(key: str, value: object) -> str:
    typed = value if isinstance(value, str) else json.dumps(value)
    return either(f"--set {key}={typed}", f"settings={{{key!r}: {value!r}}}")


def how_to_resume(run: os.PathLike[str], *, with_data: bool = False) -> str:
    return either(
        f"aet train {'DATA ' if with_data else ''}--resume {run}",
        f"aet_ext.resume({os.fspath(run)!r}{', data=...' if with_data else ''})",
    )
