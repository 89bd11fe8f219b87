"""Choosing this process's device, and joining the others that `torchrun` started."""

import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from .._support import processes
from .._support.errors import InputError, Stopped
from .._support.messages import option, setting
from ..ops._library import has_kernel


@contextmanager
def joined(device_name: str | None) -> Iterator[torch.device]:
    """Picks the device, a GPU by default if there is one, and joins the group if `torchrun` made one."""
    device = _choose_device(device_name)
    joining = int(os.environ.get("WORLD_SIZE", "1")) > 1 and processes.count() == 1
    if joining:
        # Optimisers import this, and its default arguments would then keep the group alive for good.
        importlib.import_module("torch._dynamo")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    except torch.OutOfMemoryError as error:
        raise Stopped(
            f"{device} ran out of memory. Try a smaller {option('size')} or training.batch_size, or the same "
            f"batch in parts with {setting('training.accumulate', 4)}.\n{error}"
        ) from None
    finally:
        if joining:
            # Its threads end with its last reference. One that lives into Python's shutdown can abort it.
            gc.collect()
            dist.destroy_process_group()


def _choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"{option('device', name)}: expected cpu, cuda or cuda:N") from None
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise InputError(f"{option('device', name)}: the kernels run on cpu and cuda")
    index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"{option('device', f'cuda:{index}')}: torch sees {torch.cuda.device_count()} GPUs")
    torch.cuda.set_device(index)
    try:
        has_kernel(torch.empty(0, device="cuda"))
    except RuntimeError as error:
        raise Stopped(f"{error}\nOr run on the CPU, with {option('device', 'cpu')}") from None
    return torch.device("cuda", index)
