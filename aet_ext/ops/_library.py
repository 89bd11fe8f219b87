"""Loads the compiled libraries, and decides for each tensor whether a kernel or its twin runs."""

import ctypes
import json
import logging
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._modes import needs_plain_torch

_FOLDER = Path(__file__).parent
_CPU_LIBRARY, _NO_KERNELS = _FOLDER / "libaet_cpu.so", _FOLDER / "no_kernels.txt"
_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir ."


class BuildInfo(NamedTuple):
    compiler: str = ""
    torch_version: str = ""
    cuda_version: str = ""  # Empty if the CUDA library was not built.
    cuda_architectures: str = ""
    instruction_sets: dict[str, bool] = {}  # Each that was built, and whether this processor has it.


class _Placeholders:
    """Operators that are never called, so that each module can attach its rules with or without kernels."""

    def __getattr__(self, name: str) -> Any:
        if not hasattr(torch.ops.aet_ext, name):
            torch.library.define(f"aet_ext::{name}", "(Tensor no_kernels_are_loaded) -> Tensor")
        return getattr(torch.ops.aet_ext, name)


def _explain_absence() -> str:
    """What to say if the kernels are left out on purpose. That they are lost or broken is an error."""
    if (setting := os.environ.get("AET_KERNELS", "")) not in ("", "0", "1"):
        raise ImportError(f"AET_KERNELS must be 0, 1 or unset; it is {setting!r}")
    if setting == "0":
        reason, remedy = "AET_KERNELS is 0", "unset it"
    elif _CPU_LIBRARY.exists():
        return ""
    elif _NO_KERNELS.exists():
        reason = f"when it was installed, {_NO_KERNELS.read_text(encoding='utf-8')}"
        how = "xcode-select --install" if sys.platform == "darwin" else "apt install g++, dnf install gcc-c++"
        remedy = f"install a C++17 compiler ({how}), and run this in the source folder: {_REBUILD}"
        if sys.platform == "win32":
            reason, remedy = "they do not build on Windows", "install it under WSL"
    else:
        raise ImportError(f"{_CPU_LIBRARY} is missing. Build it from the source folder: {_REBUILD}")
    return (
        f"aet-ext runs on plain torch, without its kernels: {reason}. Everything works, and training takes a "
        f"little longer; a warp on its own takes many times as long. To get the kernels, {remedy}"
    )


def _load(path: Path) -> None:
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        built = ""
        with suppress(ImportError):  # Wheels have no such module.
            from ._build_info import compiler, torch_version

            built = f" It was built by {compiler} against torch {torch_version}."
        raise ImportError(
            f"{path} does not load: {error.__cause__ or error}.{built} It needs torch 2.11 or later; this is "
            f"{torch.__version__}. Upgrade torch, or rebuild from the source folder: {_REBUILD}"
        ) from error


def _load_cpu_library() -> BuildInfo:
    _load(_CPU_LIBRARY)
    with suppress(ImportError):  # Without this module, the library tells the same through plain C.
        from . import _build_info

        return BuildInfo(*(getattr(_build_info, name) for name in BuildInfo._fields))
    describe = ctypes.CDLL(str(_CPU_LIBRARY)).aet_build_info
    describe.restype = ctypes.c_char_p
    return BuildInfo(**json.loads(describe()))


def supported_instruction_sets() -> list[str]:
    """From slowest to fastest."""
    return [name for name, supported in build_info.instruction_sets.items() if supported]


def use_instruction_set(name: str) -> None:
    global instruction_set
    if name != instruction_set:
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
    if absence:
        if not _announced and not torch.compiler.is_compiling():
            _announced.add("every")
            # The package's notes have a handler of their own. Without it, logging shows only warnings.
            logger = logging.getLogger("aet_ext")
            if os.environ.get("RANK", "0") == "0":
                logger.log(logging.INFO if logger.handlers else logging.WARNING, absence)
        return False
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
absence = _explain_absence()
build_info = BuildInfo() if absence else _load_cpu_library()
cuda_loaded = bool(build_info.cuda_version) and torch.version.cuda is not None
if cuda_loaded:
    _load(_FOLDER / "libaet_cuda.so")
operators: Any = _Placeholders() if absence else torch.ops.aet_ext
instruction_set = ""
if not absence:
    use_instruction_set(_starting_instruction_set())
