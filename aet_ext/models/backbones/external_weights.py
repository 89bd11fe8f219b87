"""Pretrained weights fit their network, or are refused. Libraries load loosely once the head is gone."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from torch import nn

from ..._support.errors import InputError, reading

# What comes after the features may be there or not. SelecSLS's numbered `head` is a part of its features.
_HEAD = re.compile(r"(aux\w*|classifier|fc|fc_norm|heads|head_dist|pre_logits)\.|head\.(?!\d)", re.I)


def is_head(key: str) -> bool:
    return bool(_HEAD.match(key))


@contextmanager
def fitting(name: str, file: Path | None) -> Iterator[None]:
    """Checks what is loaded into the network that is built inside. timm does not return the keys it skips."""
    missing: list[str] = []
    extra: list[str] = []

    def note(_module: nn.Module, keys: Any) -> None:
        # In place, so that a strict load overlooks the head too.
        missing[:] = keys.missing_keys[:] = [key for key in keys.missing_keys if not is_head(key)]
        extra[:] = keys.unexpected_keys[:] = [key for key in keys.unexpected_keys if not is_head(key)]

    def watch(parent: nn.Module, *_: Any) -> None:
        hooks.enter_context(parent.register_load_state_dict_post_hook(note))

    with reading(file, f"weights of {name}") if file else nullcontext(), ExitStack() as hooks:
        hooks.enter_context(nn.modules.module.register_module_module_registration_hook(watch))
        try:
            yield
            shapes = []
        except RuntimeError as error:
            if "loading state_dict" not in str(error):
                raise
            shapes = re.findall(r"size mismatch for (\S+):", str(error))
            if not (shapes or missing or (file and extra)):
                raise
    # A deeper network's file lacks nothing, and shows only by what is left over.
    faults = {"missing": missing, "of another shape": shapes, "left over": extra if file else []}
    if found := [f"{len(keys):,} {fault}, such as {keys[0]}" for fault, keys in faults.items() if keys]:
        whose = f"the weights in {file}" if file else "its published weights"
        raise InputError(f"{name} does not fit {whose}: {'; '.join(found)}")
