"""This process's place among those that `torchrun` started."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def count() -> int:
    return dist.get_world_size() if _joined() else 1


def is_first() -> bool:
    """The first process is the only one that writes or prints."""
    return rank() == 0


def from_first(value: T) -> T:
    """The first process's `value`, in every process."""
    box = [value]
    if count() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def from_each(work: Callable[[], T]) -> list[T]:
    """What `work` gives in each process, in every process."""
    if count() == 1:
        return [work()]
    # Shares of work may differ by hours, and the usual group gives up after minutes.
    group: Any = dist.new_group(backend="gloo", timeout=timedelta(days=7))
    results: list[Any] = [None] * count()
    dist.all_gather_object(results, work(), group)
    dist.destroy_process_group(group)
    return results


def wait_for_all() -> None:
    if count() > 1:
        dist.barrier()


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
