"""The files that training writes as it goes: weights, the state to resume from, and metrics."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._support.errors import InputError
from .._support.messages import how_to_resume
from .._support.tensors import load_into, read_tensors, under, write_tensors
from .cuda_graph import Terms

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
                read_tensors(self.folder / WEIGHTS)
        except InputError:
            return True
        return False

    def repair_weights(self) -> int:
        """Writes them again from the state to resume from, and returns its step."""
        try:
            tensors, numbers = read_tensors(self.folder / RESUME)
        except (InputError, FileNotFoundError):
            raise InputError(
                f"{self.folder / WEIGHTS} is damaged, and cannot be repaired, since {RESUME} is damaged or "
                "missing too: restore a copy of the run, or train it again"
            ) from None
        write_tensors(self.folder / WEIGHTS, under("model/", tensors), step=numbers["step"])
        return numbers["step"]

    def _read_weights(self, tensors: bool = True) -> tuple[dict[str, Tensor], dict[str, int]]:
        try:
            return read_tensors(self.folder / WEIGHTS, tensors)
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
        write_tensors(self.folder / RESUME, state, step=step, metrics_bytes=logged)
        write_tensors(self.folder / WEIGHTS, weights, step=step)

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> tuple[int, int, list[Terms]]:
        """Loads the last checkpoint, if any: its step, the metrics' length then, and the unlogged losses."""
        path = self.folder / RESUME
        if not path.exists():
            if (self.folder / WEIGHTS).exists():
                raise InputError(f"{path} is missing, so this run can be used but not resumed")
            return 0, 0, []
        tensors, numbers = read_tensors(path)
        load_into(model, under("model/", tensors), path)
        for name, parameter in model.named_parameters():
            if saved := under(f"optimizer/{name}/", tensors):
                # Fused optimisers walk memory, so their state needs the parameter's layout.
                optimizer.state[parameter] = {
                    key: torch.empty_like(parameter).copy_(t) if t.ndim else t.to(parameter.device, copy=True)
                    for key, t in saved.items()
                }
        device = next(model.parameters()).device
        losses = {name: values.to(device, copy=True) for name, values in under("unlogged/", tensors).items()}
        unlogged = [dict(zip(losses, values, strict=True)) for values in zip(*losses.values(), strict=True)]
        return numbers["step"], numbers["metrics_bytes"], unlogged

    def load_weights(self, model: nn.Module) -> None:
        path = self.folder / WEIGHTS
        if not path.exists():
            raise InputError(
                f"{path} is missing; if training stopped early, go on with: {how_to_resume(self.folder)}"
            )
        load_into(model, self._read_weights()[0], path)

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
