"""Which storages count as being on the card, and the faults that have been seen."""

import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

CARD = torch.device("cuda", 0)
_NOT_TO_BLAME = (str(Path(torch.__file__).parent), str(Path(__file__).parent))

# Each fault once, in the order found. They are not raised on the spot, where the package might catch them.
faults: dict[str, None] = {}


def report(fault: str) -> None:
    frames = [each for each in traceback.extract_stack() if not each.filename.startswith(_NOT_TO_BLAME)]
    places = (f"\n    {each.filename}:{each.lineno}: {each.line}" for each in reversed(frames[-3:]))
    faults[fault + "".join(places)] = None


def storage_of(tensor: Tensor) -> Any:
    """Views share it, and its Python object lasts as long as its memory."""
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def on_card(tensor: Tensor) -> bool:
    return hasattr(storage_of(tensor), "on_card")


def mark(results: Any, *, but: list[Tensor]) -> None:
    """Puts `results` on the card, except for views of the host's tensors in `but`."""
    for storage in map(storage_of, tensors_in(results)):
        if not any(storage is storage_of(tensor) for tensor in but):
            storage.on_card = True


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(each)


def by_side(*arguments: Any) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors among them that are on the card, and those on the host."""
    card, host = list[Tensor](), list[Tensor]()
    for tensor in tensors_in(arguments):
        (card if on_card(tensor) else host).append(tensor)
    return card, host
