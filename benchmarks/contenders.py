"""What every benchmark needs to set up its contenders."""

import pytest
import torch

from aet_ext.ops import _library

OURS = "aet-ext"
OURS_AVX2 = "aet-ext, AVX2"
# The copies show how much of a second core the memory lets anything use.
THREAD_COUNTS = {OURS: 1, "aet-ext, two threads": 2, "copy": 1, "copy, two threads": 2}


def peer(module, name):
    return pytest.importorskip(module, reason=f"{name} is not installed")


def choose_instruction_set(contender):
    if contender == OURS_AVX2:
        if "avx2" not in _library.supported_instruction_sets():
            pytest.skip("this processor has no AVX2")
        _library.use_instruction_set("avx2")


def cpu_only(contender, device, *names):
    if device.type != "cpu" and contender in names:
        pytest.skip(f"{contender} runs only on the CPU")


def gpu_only(device):
    if device.type != "cuda":
        pytest.skip("the cases past a GPU's cache run only on a GPU")


def copy_of(size, device):
    """A plain copy that reads and writes `size` bytes in all, between buffers that already exist."""
    source = torch.ones(size // 8, device=device)
    destination = torch.empty_like(source)
    return lambda: destination.copy_(source)
