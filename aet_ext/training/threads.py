"""Taking fewer threads while other programs hold some of the cores.

Every operator waits for its slowest thread. One that has to share its core makes a step several times as
slow, whether the others spin or sleep, so fewer threads are then faster.
"""

import statistics
import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, TypeVar

import torch

T = TypeVar("T")

# A pace is measured over at least this long.
_SECONDS, _STEPS = 0.7, 3
# Seconds before every thread is tried again. The wait doubles while the machine stays busy.
_FIRST_WAIT, _LONGEST_WAIT = 5.0, 60.0
_MISSING_CORES, _WORTHWHILE = 0.4, 1.2


class _Pace(NamedTuple):
    seconds_a_step: float
    cores: float


def giving_way(steps: Iterator[T], on_fewer: Callable[[int], None]) -> Generator[T, None, None]:
    """Yields `steps`, on fewer threads while that is faster. Closing it gives torch its threads back."""
    threads, wait, told = torch.get_num_threads(), _FIRST_WAIT, False
    try:
        while full := (yield from _watch(steps, _SECONDS)):
            if full.cores > threads - _MISSING_CORES:
                wait = _FIRST_WAIT
                continue
            torch.set_num_threads(count := max(1, int(full.cores)))
            fewer = yield from _watch(steps, _SECONDS)
            if not fewer or fewer.seconds_a_step * _WORTHWHILE > full.seconds_a_step:
                # The threads were idle for another reason, such as a slow disk.
                torch.set_num_threads(threads)
            elif not told:
                on_fewer(count)
                told = True
            yield from _watch(steps, wait)
            torch.set_num_threads(threads)
            wait = min(2 * wait, _LONGEST_WAIT)
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


def _watch(steps: Iterator[T], seconds: float) -> Generator[T, None, _Pace | None]:
    """Yields steps for that long, not counting what the caller does between them. None if they run out."""
    times, total, busy = [], 0.0, 0.0
    start, start_busy = time.perf_counter(), time.process_time()
    for step in steps:
        times.append(time.perf_counter() - start)
        total, busy = total + times[-1], busy + time.process_time() - start_busy
        yield step
        if total >= seconds and len(times) >= _STEPS:
            return _Pace(statistics.median(times), busy / total)
        start, start_busy = time.perf_counter(), time.process_time()
    return None
