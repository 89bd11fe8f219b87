"""Named tensors, and files of them that carry a checksum."""

import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from .errors import InputError
from .files import write_atomically


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def prefixed(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], *, step: int = 0, **numbers: int) -> None:
    plain = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, t in tensors.items()
    }
    metadata = {
        key: str(value) for key, value in (numbers | {"step": step, "crc32": _checksum(plain)}).items()
    }
    write_atomically(path, safetensors.torch.save(plain, metadata))


def read_tensors(path: Path, tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, int]]:
    """The tensors, unless they are not wanted, and the numbers that were written with them."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            numbers = {key: int(value) for key, value in (file.metadata() or {}).items()}
            found = {name: file.get_tensor(name) for name in (file.keys() if tensors else ())}
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if "step" not in numbers or (tensors and numbers.get("crc32") != _checksum(found)):
        raise InputError(f"{path} is damaged: its contents do not match the checksum that training stores")
    if sys.platform == "win32":  # They map the file, which Windows could then neither replace nor delete.
        found = {name: tensor.clone() for name, tensor in found.items()}
    return found, numbers


def holds(path: Path, tensors: Mapping[str, Tensor]) -> bool:
    """Whether that file is whole, and has just these."""
    with suppress(InputError, OSError):
        if read_tensors(path, tensors=False)[1].get("crc32") == _checksum(tensors):
            theirs = read_tensors(path)[0]
            return theirs.keys() == tensors.keys() and all(
                t.cpu().equal(theirs[name]) for name, t in tensors.items()
            )
    return False


def load_into(module: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model that the run describes: {error}") from None


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
