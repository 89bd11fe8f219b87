"""The files that training writes as it goes: weights, the state to resume from, and metrics."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from .._support.errors import InputError
from .._support.files import write_atomically
from .._support.messages import how_to_resume
from .capture import Terms

Metrics = dict[str, Any]

WEIGHTS, RESUME, METRICS = "weights.safetensors", "resume.safetensors", "metrics.jsonl"


class Checkpoints:
    """`resume.safetensors` has its own copy of the weights, so no crash can pair it with another step's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def step(self) -> int:
        """How many steps the saved weights have had."""
        path = self.folder / WEIGHTS
        return self._read_weights(tensors=False)[1]["step"] if path.exists() else 0

    def weights_are_damaged(self) -> bool:
        try:
            if (self.folder / WEIGHTS).exists():
                _read(self.folder / WEIGHTS)
        except InputError:
            return True
        return False

    def repair_weights(self) -> int:
        """Writes them again from the state to resume from, and returns its step."""
        try:
            tensors, numbers = _read(self.folder / RESUME)
        except (InputError, FileNotFoundError):
            raise InputError(
                f"{self.folder / WEIGHTS} is damaged, and cannot be repaired, since {RESUME} is damaged or "
                "missing too: restore a copy of the run, or train it again"
            ) from None
        _write(self.folder / WEIGHTS, _under("model/", tensors), step=numbers["step"])
        return numbers["step"]

    def _read_weights(self, tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, int]]:
        try:
            return _read(self.folder / WEIGHTS, tensors)
        except InputError as error:
            if not (self.folder / RESUME).exists():
                raise
            raise InputError(f"{error}. To repair it: {how_to_resume(self.folder)}") from None

    def save(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, step: int, unlogged: list[Terms]
    ) -> None:
        """`unlogged` has the losses of the steps since the last line of metrics."""
        weights = model.state_dict()
        state = {f"model/{name}": tensor for name, tensor in weights.items()}
        for name, parameter in model.named_parameters():
            state |= {f"optimizer/{name}/{key}": t for key, t in optimizer.state.get(parameter, {}).items()}
        for name in unlogged[0] if unlogged else ():
            state[f"unlogged/{name}"] = torch.stack([terms[name] for terms in unlogged])
        with (self.folder / METRICS).open("ab") as metrics:
            os.fsync(metrics.fileno())
            logged = metrics.tell()
        # The weights go last: once they have had every step, the run is finished.
        _write(self.folder / RESUME, state, step=step, metrics_bytes=logged)
        _write(self.folder / WEIGHTS, weights, step=step)

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> tuple[int, int, list[Terms]]:
        """Loads the last checkpoint, if any: its step, the metrics' length then, and the unlogged losses."""
        path = self.folder / RESUME
        if not path.exists():
            if (self.folder / WEIGHTS).exists():
                raise InputError(f"{path} is missing, so this run can be used but not resumed")
            return 0, 0, []
        tensors, numbers = _read(path)
        _load(model, _under("model/", tensors), path)
        for name, parameter in model.named_parameters():
            if saved := _under(f"optimizer/{name}/", tensors):
                # Fused optimisers walk memory, so their state needs the parameter's layout.
                optimizer.state[parameter] = {
                    key: torch.empty_like(parameter).copy_(t) if t.ndim else t.to(parameter.device, copy=True)
                    for key, t in saved.items()
                }
        device = next(model.parameters()).device
        losses = {name: values.to(device, copy=True) for name, values in _under("unlogged/", tensors).items()}
        unlogged = [dict(zip(losses, values, strict=True)) for values in zip(*losses.values(), strict=True)]
        return numbers["step"], numbers["metrics_bytes"], unlogged

    def load_weights(self, model: nn.Module) -> None:
        path = self.folder / WEIGHTS
        if not path.exists():
            raise InputError(
                f"{path} is missing; if training stopped early, go on with: {how_to_resume(self.folder)}"
            )
        _load(model, self._read_weights()[0], path)

    def store(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        """Any other tensors of the run, with the same checksum."""
        _write(self.folder / name, tensors, step=0)

    def stored(self, name: str, prefix: str = "") -> dict[str, Tensor]:
        """What `store` wrote under `prefix`, if anything."""
        path = self.folder / name
        return _under(prefix, _read(path)[0]) if path.exists() else {}

    def log(self, row: Mapping[str, Any]) -> None:
        with (self.folder / METRICS).open("a", encoding="utf-8") as metrics:
            metrics.write(json.dumps(row) + "\n")

    def cut_log(self, length: int) -> None:
        """Drops rows written after the checkpoint, which the resumed steps will write again."""
        path = self.folder / METRICS
        if path.exists() and path.stat().st_size > length:
            os.truncate(path, length)

    def metrics(self) -> list[Metrics]:
        path = self.folder / METRICS
        # What follows the last newline is a row still being written, or cut short by a crash.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from None


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _write(path: Path, tensors: Mapping[str, Tensor], **numbers: int) -> None:
    plain = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, t in tensors.items()
    }
    metadata = {key: str(value) for key, value in (numbers | {"crc32": _checksum(plain)}).items()}
    write_atomically(path, safetensors.torch.save(plain, metadata))


def _read(path: Path, tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, int]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            numbers = {key: int(value) for key, value in (file.metadata() or {}).items()}
            found = {name: file.get_tensor(name) for name in (file.keys() if tensors else ())}
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if "step" not in numbers or (tensors and numbers.get("crc32") != _checksum(found)):
        raise InputError(f"{path} is damaged: its contents do not match the checksum that training stores")
    return found, numbers


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _load(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model that the run describes: {error}") from None
