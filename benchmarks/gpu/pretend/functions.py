"""Runs each torch function on the CPU, and holds it to a card's rules about where its tensors are."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .graphs import Graph, Operators, waits
from .marks import CARD, by_side, mark, on_card, report, storage_of, tensors_in

_HOST = torch.device("cpu")
_ANSWERS = {"device": CARD, "is_cuda": True, "is_cpu": False}
_PASSED_ON = {"device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "__repr__", "__format__"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
# Their other tensors give only a shape, or may be anywhere.
_LIKE_THE_FIRST = {"view_as", "expand_as", "reshape_as", "tensor_split"}
# Elsewhere a host tensor with no dimensions counts as a number.
_NO_NUMBERS = {"stack", "cat", "equal", "isin", "gather", "index_select"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot", "addmm", "baddbmm", "einsum"}
# CUDA's autocast runs these in float32, and the CPU's leaves them alone.
_IN_FLOAT32 = {
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log1p", "log2"),
    *("pow", "__pow__", "__rpow__", "reciprocal", "rsqrt", "softplus", "softmax", "log_softmax", "logsumexp"),
    *("sum", "prod", "cumsum", "cumprod", "norm", "normalize", "layer_norm", "group_norm", "interpolate"),
    "cosine_similarity",
}


class CardGenerator(torch.Generator):
    device = CARD


class Functions(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", "").partition(".")[0], dict(kwargs or {})
        if name == "__get__":
            asked = getattr(function.__self__, "__name__", "")
            return _ANSWERS[asked] if asked in _ANSWERS and on_card(args[0]) else function(*args)
        if name in _PASSED_ON:
            return function(*args, **kwargs)
        if name in ("to", "cuda", "cpu", "type_as"):
            return _moved(name, *args, **kwargs)
        card, host = by_side(args[:1] if name in _LIKE_THE_FIRST else (args, kwargs))
        if name == "pin_memory":
            if card:
                report("pin_memory of a tensor on the card")
            storage_of(pinned := args[0].clone()).is_locked = True
            return pinned
        if name in ("backward", "grad"):
            return _below(function, args, kwargs, Operators(bool(card), True))
        if name == "copy_" or (name == "__setitem__" and _is_plain(args[1]) and isinstance(args[2], Tensor)):
            if card and host:
                waits("a copy to the card" if on_card(args[0]) else "a copy to the host")
                return function(*args, **kwargs)
        elif card and host and _is_mixed(name, args, host):
            report(f"{name} gets tensors on both cuda:0 and cpu")

        for_card = on_card(args[0]) if name.startswith("new_") else bool(card)
        if kwargs.get("device") is not None and not isinstance(kwargs["device"], bool):
            for_card = _is_card(kwargs["device"])
            kwargs["device"] = _HOST if for_card else kwargs["device"]
        if name in _FROM_DATA and (for_card or card):
            return _from_data(function, args, kwargs, for_card)
        if (generator := kwargs.get("generator")) and isinstance(generator, CardGenerator) != for_card:
            report(f"{name} on {CARD if for_card else _HOST} gets a generator on {generator.device}")
        if card:
            _check_on_card(name, card, kwargs)
            if name in _IN_FLOAT32 and torch.is_autocast_enabled("cuda") and "out" not in kwargs:
                args = tree_map_only(Tensor, _widened, args)

        if Graph.capturing or Graph.forbids_waiting:
            results = _below(function, args, kwargs, Operators(for_card, name != "one_hot"))
        else:
            results = function(*args, **kwargs)
        if for_card:
            mark(results, but=host)
        return results


def _check_on_card(name: str, card: list[Tensor], kwargs: dict[str, Any]) -> None:
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        report("numpy of a tensor on the card")
    elif name in ("numpy", "tolist"):
        waits(f"{name} waits for the card")
    elif name in _PRODUCTS and not card[0].is_floating_point():
        report(f"{name} has no CUDA kernel for {card[0].dtype}")
    elif name == "binary_cross_entropy" and torch.is_autocast_enabled("cuda"):
        report(f"CUDA's autocast refuses {name}")


def _is_mixed(name: str, args: Any, host: list[Tensor]) -> bool:
    if name not in ("__getitem__", "__setitem__"):
        is_written = name.endswith("_") and (name.startswith("__i") or not name.endswith("__"))
        if is_written and args and any(each is args[0] for each in host):
            return True
        return name in _NO_NUMBERS or any(each.ndim for each in host)
    # The host may index the card, but not the other way, and values must be where they go.
    if not on_card(args[0]) and not all(_is_plain(each) for each in by_side(args[1])[0]):
        return True
    return any(each.ndim and on_card(each) != on_card(args[0]) for each in tensors_in(args[2:]))


def _is_plain(index: Any) -> bool:
    """Whether it gives a view."""
    if isinstance(index, tuple):
        return all(map(_is_plain, index))
    if isinstance(index, Tensor):
        return not index.ndim and index.dtype != torch.bool
    return index is None or index is ... or not hasattr(index, "__len__")


def _is_card(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _widened(tensor: Tensor) -> Tensor:
    return _moved("to", tensor, torch.float32) if tensor.dtype == torch.bfloat16 else tensor


def _below(function: Callable[..., Any], args: Any, kwargs: Any, operators: Operators) -> Any:
    # `with operators` would also set flags that all threads share.
    torch._C._push_on_torch_dispatch_stack(operators)
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def _from_data(function: Callable[..., Tensor], args: Any, kwargs: Any, for_card: bool) -> Tensor:
    if function is torch.as_tensor and isinstance(args[0], Tensor):
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        return _moved("to", args[0], CARD if for_card else _HOST, dtype or args[0].dtype)
    if function is torch.tensor and "device" not in kwargs and not isinstance(args[0], Tensor):
        for_card = False  # A list of the card's numbers.
    waits(f"{function.__name__} copies between the host and the card")
    result = function(*args, **kwargs)
    result = result if result.requires_grad else result.clone()
    mark(result if for_card else (), but=[])
    return result


def _moved(name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    copy, device, dtype, non_blocking = kwargs.pop("copy", False), None, None, kwargs.get("non_blocking")
    if name in ("cuda", "cpu"):
        device = CARD if name == "cuda" else _HOST
    elif args and isinstance(args[0], Tensor):
        device, dtype = CARD if on_card(args[0]) else _HOST, args[0].dtype
    else:
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
    if device is not None and device.type == "meta":
        return tensor.to(device, dtype)
    to_card = on_card(tensor) if device is None else device.type == "cuda"
    if to_card != on_card(tensor):
        blocks = not (non_blocking and hasattr(storage_of(tensor), "is_locked"))
        waits("a copy to the card" if to_card else "a copy to the host", blocks=blocks)
        tensor, copy = _Across.apply(tensor, to_card), True
    layout = kwargs.get("memory_format", torch.preserve_format)
    options = {"dtype": dtype or tensor.dtype, "copy": copy, "memory_format": layout}
    if Graph.capturing:
        return _below(tensor.to, (), options, Operators(to_card, True))
    result = tensor.to(**options)
    mark(result if to_card else (), but=[])
    return result


class _Across(torch.autograd.Function):
    """A copy to the other side, whose gradient comes back."""

    @staticmethod
    def forward(tensor: Tensor, to_card: bool) -> Tensor:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            copy = tensor.clone()
        mark(copy if to_card else (), but=[])
        return copy

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.to_card = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Across.apply(gradient, not ctx.to_card), None
