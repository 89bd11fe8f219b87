"""The pixels that were decoded last, up to a number of bytes."""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

MOST_BYTES = 1 << 28
_OVERHEAD = 1024  # Bytes that an entry costs besides its values.
Kept = tuple[np.ndarray, ...]


class _Recent:
    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, Kept] = OrderedDict()
        self.size, self.lock = 0, threading.Lock()


@functools.cache
def _recent(_process: int) -> _Recent:
    """One a process, since a worker may be forked while another thread holds the lock."""
    return _Recent()


def remembered(key: Hashable, make: Callable[[], Kept]) -> Kept:
    """The newest entry stays however large it is, or each window would decode it again."""
    recent = _recent(os.getpid())
    with recent.lock:
        if key in recent.entries:
            recent.entries.move_to_end(key)
            return recent.entries[key]
    made = make()
    with recent.lock:
        if recent.entries.setdefault(key, made) is made:
            recent.size += _size(made)
        while recent.size > MOST_BYTES and len(recent.entries) > 1:
            recent.size -= _size(recent.entries.popitem(last=False)[1])
    return made


def _size(arrays: Kept) -> int:
    return _OVERHEAD + sum(array.nbytes for array in arrays)
