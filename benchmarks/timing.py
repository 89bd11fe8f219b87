"""One contender's round of calls."""

import math
import time

import torch

from aet_ext.ops import _library

# Seconds. A round lasts at least the first, so that the timer's own work does not count. One shorter than the
# second is rehearsed, so that it finds its own data in the cache.
_SHORTEST, _QUICK = 0.002, 0.05


class Timer:
    """Runs `function` with the threads and the instruction set that were chosen when the timer was made."""

    def __init__(self, function, device):
        self.function, self.on_gpu = function, device.type == "cuda"
        self.threads, self.instruction_set = torch.get_num_threads(), _library.instruction_set
        # A GPU gets a queue of calls, as in training, so that the wait for the last is a small part.
        self.calls = 10 if self.on_gpu else 1
        self.run()
        seconds = self.time()
        repeats = math.ceil(_SHORTEST / seconds)
        self.calls, self.seconds = self.calls * repeats, seconds * repeats

    def prepare(self):
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)
        _library.use_instruction_set(self.instruction_set)
        if self.seconds < _QUICK:
            self.run()

    def run(self):
        for _ in range(self.calls):
            self.function()
        if self.on_gpu:
            torch.cuda.synchronize()

    def time(self):
        start = time.perf_counter()
        self.run()
        return time.perf_counter() - start
