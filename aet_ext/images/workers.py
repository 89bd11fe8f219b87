"""An ordered, lazy, parallel map."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

from .._support.errors import HANG_UP, InputError, Stopped

Task = TypeVar("Task")
Result = TypeVar("Result")


def worker_count() -> int:
    """$AET_WORKERS, or this process's share of the cores, up to 16."""
    if setting := os.environ.get("AET_WORKERS"):
        if not setting.isdecimal():
            raise InputError(f"AET_WORKERS must be a whole number, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(16, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))))


def map_ahead(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """`map`, with at most two tasks a worker drawn ahead of the result being used."""
    workers = worker_count()
    tasks = iter(tasks)
    first = list(itertools.islice(tasks, 2 * workers))
    if len(first) < 2:
        yield from map(function, itertools.chain(first, tasks))
        return
    pool = _pool(min(workers, len(first)))
    try:
        pending = deque(pool.submit(function, task) for task in first)
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, task) for task in itertools.islice(tasks, 1))
            yield result
    except BrokenExecutor:
        raise Stopped(
            "a worker died while reading images, most likely for lack of memory. Try fewer, with AET_WORKERS"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _pool(workers: int) -> Executor:
    # A spawned worker would run the user's script again, so where forking is unsafe, threads serve.
    # They scale on photographs, but not on tiny files, where Python's own work dominates.
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return ThreadPoolExecutor(workers)
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), initializer=_start_worker)


def _start_worker() -> None:
    for number in (signal.SIGINT, HANG_UP):  # A terminal sends these to all; the parent handles them.
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """An orphan would wait for ever, holding every file lock that it inherited."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
