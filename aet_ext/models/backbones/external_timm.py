"""timm's models, as `resnet18` or, to choose weights, `resnet18.a1_in1k`."""

import difflib
import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..._support.errors import InputError
from .base import Backbone
from .external import External, Traits, tokens_as_map
from .external_weights import fitting

_STRIDES = (16, 14, 32, 8, 4, 64)
_DRAWS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_"}


class _Undrawn(torch.overrides.TorchFunctionMode):
    """Parameters get zeros for random numbers, which would take longer to draw than the weights to load."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = getattr(function, "__name__", "") in _DRAWS
        if draws and isinstance(tensor := args[0] if args else kwargs["tensor"], nn.Parameter):
            tensor.detach().zero_()
            return tensor
        return function(*args, **kwargs or {})


def traits(name: str) -> Traits:
    described = _described(name)
    return Traits(
        side=described.input_size[-1],
        fixed_size=described.fixed_input_size,
        smallest=(described.min_input_size or (1,))[-1],
        mean=tuple(described.mean),
        std=tuple(described.std),
    )


def create(
    name: str,
    in_channels: int,
    size: tuple[int, int],
    pretrained: bool,
    file: Path | None,
    blank: bool = False,
    **more: Any,
) -> Backbone:
    described = _described(name)
    if pretrained and not (described.has_weights or file):
        raise InputError(f"timm has no pretrained weights for {name}")
    import timm

    options: dict[str, Any] = {"num_classes": 0, "in_chans": in_channels, **more}
    if file:
        # Weights that were first published for JAX would otherwise be read as .npz, whatever the file is.
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": file.suffix == ".npz"}
    if described.fixed_input_size and size != tuple(described.input_size[1:]):
        options["img_size"] = size[0] if size[0] == size[1] else size
    with (
        fitting(f"timm:{name}", file) if pretrained else nullcontext(),
        _Undrawn() if blank else nullcontext(),
    ):
        model = timm.create_model(name, pretrained=pretrained, **options)
    return External(model, in_channels, size, _features)


def _described(name: str) -> Any:
    import timm

    # A name such as hf-hub:... would make timm fetch or read a configuration, even for random weights.
    if not timm.is_model(name) or ":" in name or "/" in name:
        near = difflib.get_close_matches(name.partition(".")[0].lower(), timm.list_models(), n=1)
        hint = f"did you mean {near[0]!r}? " if near else ""
        raise InputError(f"unknown timm model {name!r}: {hint}timm.list_models() gives the choices")
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"unknown timm weights {name!r}: the choices are {', '.join(known)}") from error


def _features(model: Any, images: Tensor) -> Tensor:
    features = model.forward_features(images)
    if not isinstance(features, Tensor):
        return features
    if features.ndim == 3:
        extra = getattr(model, "num_prefix_tokens", int(getattr(model, "cls_token", None) is not None))
        return tokens_as_map(features, _grid(model, features.shape[1] - extra, *images.shape[2:]))
    if features.ndim == 4 and (
        getattr(model, "output_fmt", None) == "NHWC"
        or features.shape[1] != model.num_features == features.shape[3]
    ):
        return features.permute(0, 3, 1, 2)
    return features


def _grid(model: Any, patches: int, height: int, width: int) -> tuple[int, int]:
    stated = getattr(getattr(model, "patch_embed", None), "grid_size", None)
    grids = [stated] if isinstance(stated, tuple) else []
    grids += [(whole(height / s), whole(width / s)) for whole in (math.floor, math.ceil) for s in _STRIDES]
    for rows, columns in grids:
        if rows * columns == patches:
            return rows, columns
    raise ValueError(f"its {patches} tokens do not form a grid over images of {height}x{width}")
