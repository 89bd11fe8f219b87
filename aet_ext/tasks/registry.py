"""The tasks by name. A new one is a line in `TASKS`, and a run asks for it with the setting `task`."""

from pathlib import Path
from typing import Any

from .._support.errors import choose
from ..runs.folder import RunFolder
from .base import Task
from .classify.task import Classify
from .segment.task import Segment
from .stored_run import StoredRun

CLASSIFY = Classify()  # The paper's.
TASKS: dict[str, Task[Any]] = {"classify": CLASSIFY, "segment": Segment()}


def find_task(name: object) -> Task[Any]:
    return TASKS[choose(name, TASKS, "task")]


def open_run(path: Path) -> StoredRun:
    folder = RunFolder(path)
    return find_task(folder.config.task).open(folder)
