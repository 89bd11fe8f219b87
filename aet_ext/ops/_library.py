"""Loads the compiled libraries, and decides for each tensor whether a kernel or its twin runs."""

import os
import warnings
from pathlib import Path

import torch
from torch import Tensor

from ._modes import needs_plain_torch

_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir ."

try:
    from . import _build_info as build_info
except ImportError as error:
    raise ImportError(
        f"The compiled part of aet_ext is missing from {Path(__file__).parent}, or was built for another "
        f"Python ({error}). Build it from the source folder: {_REBUILD}"
    ) from error


def _load(name: str) -> None:
    path = Path(__file__).with_name(name)
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        raise ImportError(
            f"{path} does not load: {error.__cause__ or error}. It was built against torch "
            f"{build_info.torch_version} and needs 2.11 or later; this is {torch.__version__}. "
            f"Upgrade torch, or rebuild from the source folder: {_REBUILD}"
        ) from error


def supported_instruction_sets() -> list[str]:
    """From slowest to fastest."""
    return [name for name, supported in build_info.instruction_sets.items() if supported]


def use_instruction_set(name: str) -> None:
    global instruction_set
    operators.use_instruction_set(list(build_info.instruction_sets).index(name))
    instruction_set = name


def _starting_instruction_set() -> str:
    supported = supported_instruction_sets()
    name = os.environ.get("AET_INSTRUCTION_SET") or supported[-1]
    if name not in supported:
        raise ImportError(
            f"AET_INSTRUCTION_SET is {name!r}, but this processor runs only {', '.join(supported)}. "
            "Choose one of them, or unset it"
        )
    return name


def runs_kernel(tensor: Tensor) -> bool:
    return not needs_plain_torch() and has_kernel(tensor)


def has_kernel(tensor: Tensor) -> bool:
    """False where the twin has to run, which is announced once for each kind of device."""
    if tensor.is_cpu or tensor.is_meta or (tensor.is_cuda and cuda_loaded):
        return True
    kind = tensor.device.type
    if kind not in _announced and not torch.compiler.is_compiling():
        _announced.add(kind)
        remedy = (
            ". To build them, install CUDA 11.8 or later, put nvcc on the PATH or set CUDA_HOME, and "
            f"run this in the source folder: AET_BUILD_CUDA=1 {_REBUILD}"
            if tensor.is_cuda and torch.version.hip is None
            else ""
        )
        warnings.warn(
            f"aet_ext has no kernels for this {kind} device, and runs slower plain torch{remedy}",
            stacklevel=4,
        )
    return False


_announced: set[str] = set()
_load("libaet_cpu.so")
cuda_loaded = bool(build_info.cuda_version) and torch.version.cuda is not None
if cuda_loaded:
    _load("libaet_cuda.so")
operators = torch.ops.aet_ext
instruction_set = _starting_instruction_set()
use_instruction_set(instruction_set)
