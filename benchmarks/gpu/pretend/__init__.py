"""A GPU that is only pretended, so that the package's CUDA branches run on a machine with none.

Tensors stay on the CPU. Some storages are marked as being on `cuda:0`, and are held to a card's rules.
"""

import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
import torch._dynamo  # It must not meet the stand-ins while it is imported.
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from . import compiling, marks
from .functions import CardGenerator, Functions
from .graphs import Graph, waits

_Generator, _autocast = torch.Generator, torch.autocast
_MEMORY = 80 * 2**30
_real: dict[str, Any] = {}  # What the stand-ins replace.


class Faults(Exception):
    """What would have failed on a card, or gone wrong in silence."""


@contextmanager
def pretend_gpu() -> Iterator[None]:
    """Raises `Faults` at its end if there were any. Other processes see no GPU."""
    from aet_ext.ops._library import absence
    from aet_ext.transforms._geometry import _resident

    marks.faults.clear()
    with ExitStack() as stack:
        # A real card must not be handed these constants, nor this one a real card's.
        _resident.cache_clear()
        stack.callback(_resident.cache_clear)
        for module in ("ops._library", "training.trainer"):
            stack.enter_context(mock.patch(f"aet_ext.{module}.cuda_loaded", not absence))
        for name, stand_in in _stand_ins().items():
            _real[name] = pkgutil.resolve_name(name)
            stack.enter_context(mock.patch(name, stand_in))
        stack.enter_context(Functions())
        try:
            yield
        finally:
            if marks.faults:
                raise Faults("\n".join(marks.faults))


def _stand_ins() -> dict[str, Any]:
    def stream(*_: object) -> mock.Mock:
        return mock.Mock(is_capturing=lambda: Graph.capturing is not None)

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda *_: "a pretended GPU",
        "is_bf16_supported": lambda **_: True,
        "mem_get_info": lambda *_: (_MEMORY, _MEMORY),
        "synchronize": lambda *_: waits("synchronize waits for the card"),
        "set_sync_debug_mode": lambda mode: setattr(Graph, "forbids_waiting", mode == "error"),
        # The host's generator draws for both.
        "manual_seed": torch.default_generator.manual_seed,
        "get_rng_state": lambda *_: torch.get_rng_state(),
        "set_rng_state": lambda *_: None,
        **dict.fromkeys(("device", "stream"), nullcontext),
        **dict.fromkeys(("Stream", "current_stream"), stream),
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "is_current_stream_capturing": lambda: Graph.capturing is not None,
    }
    backward = [name for name in ("apply", "apply_boxed") if hasattr(BackwardCFunction, name)]
    return {f"torch.cuda.{name}": each for name, each in cuda.items()} | {
        "torch.accelerator.current_stream": stream,
        "torch.Generator": _AnyGenerator,
        "torch.autocast": _Autocast,
        "torch.compile": _compile(torch.compile),
        "torch.onnx.export": _outside(torch.onnx.export),
        "torch.optim.optimizer._group_tensors_by_device_and_dtype": _grouped,
        "threading.Thread.start": _start(threading.Thread.start),
        **{
            f"torch.autograd.function.BackwardCFunction.{name}": _inside(getattr(BackwardCFunction, name))
            for name in backward
        },
    }


class _Generators(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)

    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        return CardGenerator() if torch.device(device).type == "cuda" else _Generator()


class _AnyGenerator(metaclass=_Generators):
    pass


class _Autocast(_autocast):
    """CUDA's autocast turns the CPU's on and off with it."""

    def __init__(self, device_type: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(device_type, *args, **kwargs)
        self.on_host = _autocast("cpu", torch.bfloat16, self._enabled, self._cache_enabled)
        if device_type == "cpu" and torch.is_autocast_enabled("cuda"):
            self.on_host = _autocast("cpu", torch.bfloat16)  # It has no say over the card's tensors.

    def __enter__(self) -> None:
        super().__enter__()
        self.on_host.__enter__()

    def __exit__(self, *error: Any) -> None:
        self.on_host.__exit__(*error)
        super().__exit__(*error)


def _grouped(lists: Any, with_indices: bool = False) -> dict[Any, Any]:
    groups = torch._C._group_tensors_by_device_and_dtype(lists, with_indices)
    return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups.items()}


def _inside(function: Callable[..., Any]) -> Callable[..., Any]:
    """A new thread starts with no mode, and so does a backward pass."""

    def call(*args: Any) -> Any:
        with _disable_current_modes(), Functions():
            return function(*args)

    return call


def _start(start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    def start_inside(thread: threading.Thread) -> None:
        thread.run = _inside(thread.run)
        start(thread)

    return start_inside


def _outside(function: Callable[..., Any]) -> Callable[..., Any]:
    """For tracers, which would trace the pretence too."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            stack.enter_context(_pop_mode_temporarily())
            for name, real in _real.items():
                stack.enter_context(mock.patch(name, real))
            # Or CUDA's autocast would turn itself off.
            stack.enter_context(
                mock.patch("torch.cuda.amp.common.amp_definitely_not_available", return_value=False)
            )
            stack.enter_context(mock.patch("torch.cuda.is_bf16_supported", return_value=True))
            return function(*args, **kwargs)

    return call


def _compile(real: Callable[..., Any]) -> Callable[..., Any]:
    trace = _outside(compiling.trace)

    def compile(model: Any = None, **options: Any) -> Callable[..., Any]:
        """The first call is traced. Every call then runs uncompiled, where the other checks can see it."""
        if not isinstance(model, nn.Module):
            return real(model, **options)
        untraced = [model]

        def call(*batch: Tensor) -> Any:
            if untraced:
                bfloat16 = torch.is_autocast_enabled("cuda")
                with _Autocast("cuda", enabled=False):
                    trace(untraced.pop(), batch, bfloat16, **options)
            return model(*batch)

        return call

    return compile
