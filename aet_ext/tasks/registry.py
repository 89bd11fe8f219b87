"""The tasks by name. A new one is a line in `TASKS`, and a run asks for it with the setting `task`."""

from pathlib import Path

from .._support.errors import choose
from ..runs.folder import RunFolder
from .base import Task
from .classify.predict import Prediction as Prediction
from .classify.task import Classify
from .open_run import OpenRun

TASKS: dict[str, Task] = {"classify": Classify()}


def find_task(name: object) -> Task:
    return TASKS[choose(name, TASKS, "task")]


def open_run(path: Path) -> OpenRun:
    folder = RunFolder(path)
    return OpenRun(folder, find_task(folder.config.task))
