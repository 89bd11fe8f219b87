"""Doing a comparison's runs, several at a time if asked."""

import multiprocessing
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

import torch

from aet_ext.paper.measurement import Measurement

from .comparison import Trial, add_peers
from .pace import CPU


def finish(entries: list[Trial], workers: int) -> None:
    # Plans may share a run, which only one process can hold.
    by_run: dict[Path, list[Measurement]] = {}
    for task in (task for entry in entries for task in entry.tasks if not task.result.exists()):
        by_run.setdefault(task.run_folder, []).append(task)
    if workers == 1:
        for tasks in by_run.values():
            _score(tasks)
        return
    threads = max(1, torch.get_num_threads() // workers)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (threads,)) as pool:
        running: set[Future[None]] = set()
        # Handed out one by one: the pool would start what it had queued even after Ctrl-C.
        for tasks in by_run.values():
            if len(running) == workers:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
            running.add(pool.submit(_score, tasks))
        for future in running:
            future.result()


def _start(threads: int) -> None:
    torch.set_num_threads(threads)
    add_peers()


def _score(tasks: list[Measurement]) -> None:
    for task in tasks:
        task.scores(CPU)
