"""`Live`: images and their features, kept in memory and fitted again whenever the annotations change.

Its threads do all the work, so that no call waits. Work that is out of date stops at the next layer or step.
"""

import contextvars
import logging
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._support import messages
from .._support.errors import InputError, Stopped
from ..images.windows import Window
from ..inputs.inputs import Inputs
from ..inputs.masks import Mask

NO_NETWORK = (
    "The pretrained network could not be downloaded. Going on without it, which is less accurate. "
    "To use it, start again with a connection."
)
BLOCK = 512  # The side of the squares in which a mask is kept, and an answer given.
_SECONDS_TO_STOP = 10


class Busy(NamedTuple):
    text: str
    done: int = 0
    total: int = 0


class Score(NamedTuple):
    """With its 90% interval. `gain` is what twice the annotations may add, if that can be told."""

    name: str
    value: float
    low: float
    high: float
    basis: str
    gain: float | None = None


class BlockMask(Mask):
    """It never changes. `blocks` has some bytes for each square with marks, which differ if the marks do."""

    blocks: Mapping[Window, bytes]


class StartOver(BaseException):
    """Ends a step. It is no `Exception`, or a decoder's guard would take it for a damaged file."""


class Worker(threading.Thread):
    """Calls `step` for as long as that says there is more to do, and again whenever there is news."""

    def __init__(self, live: "Live", step: Callable[[], bool]) -> None:
        super().__init__(daemon=True)
        self.live, self.step, self.context = live, step, contextvars.copy_context()
        self.news, self.gives_way, self.is_idle = threading.Event(), False, False
        self.busy: Busy | None = None
        self.failure = ""
        self.warnings: list[str] = []

    def run(self) -> None:
        while not self.live.is_closed:
            self.is_idle = False
            self.news.clear()
            try:
                check()
                has_more, self.failure = self.context.run(self.step), ""
            except StartOver:
                continue
            except Exception as error:  # The annotations can still be made and saved.
                if not isinstance(error, InputError | Stopped | OSError):
                    traceback.print_exc()
                has_more, self.failure = False, str(error) or type(error).__name__
            if not has_more:
                self.busy, self.is_idle = None, True
                self.live.version += 1
                self.news.wait()

    def say(self, text: str, done: int = 0, total: int = 0) -> None:
        self.busy = Busy(text, done, total)
        self.live.version += 1

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """For work that any news puts out of date, or that can wait."""
        self.gives_way = True
        try:
            check()
            yield
        finally:
            self.gives_way = False


class Live:
    """It works inside `with`. `version` rises with each change of what it has to show.

    Attributes:
        bad: Why an image cannot be used, by its place among the training images.
        notes: What the user should know of how it learns.
    """

    def __init__(self, inputs: Inputs, pretrained: bool | None, device: torch.device) -> None:
        self.inputs, self.listing = inputs, inputs.catalog.train
        self.pretrained, self.device = pretrained, device
        self.version, self.is_closed = 0, False
        self.bad: dict[int, str] = {}
        self.notes: list[str] = []
        self.score: Score | None = None
        self.workers: list[Worker] = []
        self.may_work, self._stack = threading.Event(), ExitStack()
        self.may_work.set()

    def __enter__(self) -> None:
        self._stack.enter_context(register_module_forward_pre_hook(check))
        self._stack.enter_context(register_optimizer_step_pre_hook(check))
        messages.logger.addFilter(_is_for_the_terminal)
        for worker in self.workers:
            worker.start()

    def __exit__(self, *_: object) -> None:
        self.is_closed = True
        self.may_work.set()
        self.wake()
        for worker in self.workers:
            worker.join(_SECONDS_TO_STOP)  # Only a download takes longer.
        self._stack.close()

    def wake(self) -> None:
        for worker in self.workers:
            worker.news.set()

    @property
    def is_idle(self) -> bool:
        return all(worker.is_idle and not worker.news.is_set() for worker in self.workers)

    @property
    def busy(self) -> Busy | None:
        return next(filter(None, [worker.busy for worker in self.workers]), None)

    @property
    def failure(self) -> str:
        return next(filter(None, [worker.failure for worker in self.workers]), "")

    def found_bad(self, row: int, reason: str) -> None:
        self.bad = self.bad | {row: reason}  # A new one, since another thread may be going through it.
        self.version += 1


def check(*_: object) -> None:
    """In a worker, waits while the work is paused, and ends a step that is no longer wanted."""
    if isinstance(worker := threading.current_thread(), Worker):
        worker.live.may_work.wait()
        if worker.live.is_closed or (worker.gives_way and worker.news.is_set()):
            raise StartOver


def _is_for_the_terminal(record: logging.LogRecord) -> bool:
    """A worker would repeat itself after every label, so it keeps its warnings and drops its notes."""
    if not isinstance(worker := threading.current_thread(), Worker):
        return True
    if record.levelno >= logging.WARNING and record.getMessage() not in worker.warnings:
        worker.warnings.append(record.getMessage())
    return False
