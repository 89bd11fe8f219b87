"""Choosing this process's device, and joining the others that `torchrun` started."""

import atexit
import gc
import importlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
import torch.distributed as dist

from . import processes
from .errors import InputError, Stopped
from .messages import option, setting

_DEVICES = "cpu, cuda, cuda:N or mps"


@contextmanager
def working_on(name: str | torch.device | None) -> Iterator[torch.device]:
    """Picks the device, by default a CUDA GPU if there is one. Torch's state is as it was afterwards."""
    device = _choose_device(name)
    gpus = [device.index] if device.type == "cuda" else []
    with ExitStack() as stack:
        stack.enter_context(torch.cuda.device(device.index if gpus else -1))
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = True
        _join_group(device)
        keep_freed_memory()
        try:
            yield device
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            short = device if isinstance(error, torch.OutOfMemoryError) else "cpu"
            raise Stopped(f"{short} ran out of memory. {less_memory()}\n{error}".strip()) from None


def bfloat16_is_faster(device: torch.device) -> bool:
    """Without instructions for it, it is many times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_avx512 and torch.cpu._is_avx512_bf16_supported()


def sized_as(device: torch.device) -> str:
    """Whose sizes and batches it gets. Apple's GPUs share a laptop's memory, and so get the CPU's."""
    return "cuda" if device.type == "cuda" else "cpu"


def keep_freed_memory() -> None:
    """Saves a CPU's step from faulting in its activations anew, which can take a fifth of its time.

    glibc gives freed memory back to the system, until it has seen a larger block freed, of up to 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def is_out_of_memory(error: BaseException) -> bool:
    """Off CUDA, torch raises a plain `RuntimeError`, in each system's own words."""
    said = re.search("can't allocate memory|not enough memory|bad.alloc|backend out of memory", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(said)


def less_memory() -> str:
    return (
        f"Try a smaller {option('size')} or training.batch_size, or the same batch in parts with "
        f"{setting('training.accumulate', 4)}."
    )


def host_memory() -> int:
    """Bytes that this process could have at most: the machine's, or its container's."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # No such kind of container, or "max".
            limits.append(int(Path("/sys/fs/cgroup", file).read_bytes()))
    return min(limits)


def _join_group(device: torch.device) -> None:
    """The group lasts until the process ends, since a second one would meet the first one's addresses."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and processes.count() == 1:
        # Optimisers import this, and its default arguments would then keep the group alive for good.
        importlib.import_module("torch._dynamo")
        dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
        atexit.register(_leave_group)


def _leave_group() -> None:
    # Its threads end with its last reference. One that lives into Python's shutdown can abort it.
    gc.collect()
    if dist.is_initialized():
        dist.destroy_process_group()


def _choose_device(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, TypeError):
        raise InputError(f"{option('device', name)}: expected {_DEVICES}") from None
    if device.type == "cpu":
        return device
    if device.type == "mps":
        if not torch.backends.mps.is_available():
            raise InputError(f"{option('device', name)}: torch sees no Apple GPU")
        return torch.device("mps", 0)
    if device.type != "cuda":
        raise InputError(f"{option('device', name)}: expected {_DEVICES}")
    index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"{option('device', f'cuda:{index}')}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)
