"""Notes and progress bars, on standard error, from the first process alone."""

import sys
from typing import Any

from tqdm import tqdm

from . import _processes


def note(message: str) -> None:
    if _processes.is_first():
        tqdm.write(message, file=sys.stderr)


def progress(description: str, total: int, unit: str, *, any_process: bool = False, **options: Any) -> tqdm:
    """`any_process` is for work that whichever process comes first does for all."""
    # A log file keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        file=sys.stderr,
        disable=not (any_process or _processes.is_first()),
        mininterval=interval,
        maxinterval=max(interval, 10.0),
        dynamic_ncols=True,
        **options,
    )
