"""This process's device, and its place among those that `torchrun` started."""

import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ._errors import InputError, Stopped

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def count() -> int:
    return dist.get_world_size() if _joined() else 1


def is_first() -> bool:
    """The first process is the only one that writes or prints."""
    return rank() == 0


@contextmanager
def joined(device_name: str | None) -> Iterator[torch.device]:
    """Picks the device, a GPU by default if there is one, and joins the group if `torchrun` made one."""
    device = _choose_device(device_name)
    joining = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not _joined()
    if joining:
        # Optimisers import this, and its default arguments would then keep the group alive for good.
        importlib.import_module("torch._dynamo")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    except torch.OutOfMemoryError as error:
        raise Stopped(
            f"{device} ran out of memory. Try a smaller --size or training.batch_size, or the same batch in "
            f"parts with --set training.accumulate=4.\n{error}"
        ) from None
    finally:
        if joining:
            # Its threads end with its last reference. One that lives into Python's shutdown can abort it.
            gc.collect()
            dist.destroy_process_group()


def from_first(value: T) -> T:
    """The first process's `value`, in every process."""
    box = [value]
    if count() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def average(values: Tensor) -> Tensor:
    if count() > 1:
        values = values / count()
        dist.all_reduce(values)
    return values


def share_buffers(module: torch.nn.Module) -> None:
    """Gives every process the first one's batch-norm statistics, which are those that get saved."""
    if count() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)


def own_rows(rows: Tensor) -> Tensor:
    """This process's share. Shares are equal, the last row repeated if need be; `all_rows` drops repeats."""
    share = -(-len(rows) // count())
    return rows[torch.arange(rank() * share, (rank() + 1) * share).clamp(max=len(rows) - 1)]


def all_rows(own: Tensor, total: int) -> Tensor:
    """Joins what each process computed for its `own_rows` of `total` rows."""
    if count() == 1:
        return own
    own = own.contiguous()
    parts = [torch.empty_like(own) for _ in range(count())]
    dist.all_gather(parts, own)
    return torch.cat(parts)[:total]


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def _choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"--device {name}: expected cpu, cuda or cuda:N") from None
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise InputError(f"--device {name}: the kernels run on cpu and cuda")
    index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise InputError(f"--device cuda:{index}: torch sees {torch.cuda.device_count()} GPUs")
    from .ops._library import has_kernel  # Here, so that printing a note does not load the kernels.

    torch.cuda.set_device(index)
    try:
        has_kernel(torch.empty(0, device="cuda"))
    except RuntimeError as error:
        raise Stopped(f"{error}\nOr run on the CPU, with --device cpu") from None
    return torch.device("cuda", index)
