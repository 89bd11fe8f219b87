"""Graphs that record operators and replay them, and what may not happen while one is captured."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from .marks import by_side, mark, on_card, report, storage_of, tensors_in

# These read a status or a size back from the card, and have no tag that says so.
_WAITING = {"_linalg_check_errors", "_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_lstsq"}


class Graph:
    """As on a card, a replay runs no Python, so a number that was read in the capture stays as it was."""

    capturing: ClassVar["Graph | None"] = None
    # What `torch.cuda.set_sync_debug_mode("error")` asks for.
    forbids_waiting: ClassVar[bool] = False

    def __init__(self) -> None:
        self.calls: list[tuple[Any, Any, Any, Any]] = []
        self.is_ahead = False

    @contextmanager
    def capture(self, **_: object) -> Iterator[None]:
        Graph.capturing = self
        try:
            yield
        finally:
            # A card does no work in a capture. Here it was done, and stands for the first replay.
            Graph.capturing, self.is_ahead = None, True

    def record(self, operator: Any, args: Any, kwargs: Any, results: Any) -> None:
        def as_it_is(tensor: Tensor) -> Tensor:
            return tensor.detach() if on_card(tensor) else tensor.clone()

        if not (operator.is_view or Tag.inplace_view in operator.tags):
            self.calls.append((operator, *tree_map_only(Tensor, as_it_is, (args, kwargs, results))))

    def replay(self) -> None:
        if self.is_ahead:
            self.is_ahead = False
            return
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operator, args, kwargs, results in self.calls:
                new = operator(*args, **kwargs)
                for kept, fresh in zip(tensors_in(results), tensors_in(new), strict=True):
                    if storage_of(kept) is not storage_of(fresh):
                        kept.copy_(fresh)


def waits(what: str, *, blocks: bool = True) -> None:
    """For anything that passes between the host and the card."""
    if Graph.capturing:
        report(f"{what} while a graph is captured")
    elif Graph.forbids_waiting and blocks:
        report(f"{what} where waiting is forbidden")


class Operators(TorchDispatchMode):
    """Sees what lies below a function: the operators of a backward pass, and those that make it wait.

    Args:
        for_card: Whether a tensor that is made from nothing belongs on the card.
        is_strict: False where the function takes another path on a CPU, with checks that a card skips.
    """

    def __init__(self, for_card: bool, is_strict: bool) -> None:
        super().__init__()
        self.for_card, self.is_strict = for_card, is_strict

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        with torch._C.DisableTorchFunction():
            results, (card, host) = operator(*args, **kwargs), by_side(args, kwargs)
            if not (card or (self.for_card and not host)):
                if Graph.capturing and Tag.nondeterministic_seeded in operator.tags:
                    report(f"{name} draws on the host while a graph is captured, so no replay draws again")
                return results
            mark(results, but=host)
            if self.is_strict and _reads_back(operator, name, args, kwargs):
                waits(f"{name} waits for the card")
            elif any(each.ndim for each in host) or (host and "index_put" in name and not _fills(args)):
                waits(f"{name} copies from the host")
            elif Graph.capturing and operator.namespace != "profiler":
                Graph.capturing.record(operator, args, kwargs, results)
        return results


def _reads_back(operator: Any, name: str, args: Any, kwargs: Any) -> bool:
    if name == "index" or "index_put" in name:
        has_mask = any(each.dtype == torch.bool for each in tensors_in(args[1]))
        return has_mask and (name == "index" or not _fills(args))
    is_tagged = Tag.data_dependent_output in operator.tags or Tag.dynamic_output_shape in operator.tags
    return name in _WAITING or (is_tagged and kwargs.get("output_size") is None)


def _fills(args: Any) -> bool:
    """Whether torch turns this `index_put` into `masked_fill`."""
    is_one_mask = [each.dtype for each in tensors_in(args[1])] == [torch.bool]
    return is_one_mask and args[2].numel() == 1 and not on_card(args[2])
