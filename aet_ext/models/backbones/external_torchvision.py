"""torchvision's classification models, as `resnet50` or, to choose weights, `resnet50.IMAGENET1K_V1`."""

import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from ..._support.errors import choose
from ..._support.messages import option
from .base import Backbone
from .external import External, Traits, tokens_as_map
from .external_weights import fitting, is_head

# Without these children, each convolutional model is its other children in order.
_HEAD = {"avgpool", "flatten", "dropout", "fc", "classifier", "head", "aux1", "aux2", "AuxLogits"}
# Their weights come from TensorFlow, and their `forward`, which is not used here, renormalises for them.
_INCEPTIONS = ("googlenet", "inception_v3")


def traits(name: str) -> Traits:
    architecture, weights = _resolve(name)
    preset = weights.transforms()
    mean, std = ((0.5,) * 3,) * 2 if architecture in _INCEPTIONS else (preset.mean, preset.std)
    return Traits(
        side=preset.crop_size[0],
        fixed_size=architecture.startswith(("vit", "maxvit")),
        smallest=max(weights.meta["min_size"]),
        mean=tuple(mean),
        std=tuple(std),
    )


def create(
    name: str, in_channels: int, size: tuple[int, int], pretrained: bool, file: Path | None
) -> Backbone:
    architecture, weights = _resolve(name)
    if in_channels != 3:
        raise ValueError(
            f"torchvision's models take 3 channels, not {in_channels}; timm's take any number, "
            f"or choose three with {option('channels')}"
        )
    is_vit = architecture.startswith("vit")
    options: dict[str, Any] = {"init_weights": True} if architecture in _INCEPTIONS else {}
    if is_vit:
        patch, options = int(architecture.rpartition("_")[2]), {"image_size": size[0]}
        if size[0] != size[1] or size[0] % patch:
            raise ValueError(f"{architecture} takes squares whose side is a multiple of {patch}, not {size}")
    with fitting(f"torchvision:{name}", file):
        if pretrained and not (file or is_vit):
            options = {"weights": weights}
        model = models.get_model(architecture, **options)
        if file or (pretrained and is_vit):
            state = _read(file) if file else weights.get_state_dict(check_hash=True)
            if is_vit and "encoder.pos_embedding" in state:
                state = interpolate_embeddings(size[0], patch, state)
            model.load_state_dict(state)
    if is_vit:
        model.heads = nn.Identity()
        return External(model, 3, size, _patches)
    layers = OrderedDict(
        (key, nn.Sequential(*child) if isinstance(child, nn.ModuleList) else child)
        for key, child in model.named_children()
        if key not in _HEAD
    )
    if isinstance(model, models.DenseNet):
        layers["relu"] = nn.ReLU()
    network = nn.Sequential(layers)
    # It goes into the state dict, and MNASNet loads none without its own.
    network._version = model._version
    return External(network, 3, size)


def _resolve(name: str) -> tuple[str, Any]:
    architecture, _, tag = name.partition(".")
    # Only classifiers: a detection model downloads its own backbone even when it is random.
    known = models.get_model_weights(choose(architecture, models.list_models(models), "torchvision model"))
    return architecture, known[choose(tag or "DEFAULT", known.__members__, f"weights of {architecture}")]


def _read(file: Path) -> Any:
    """Changed in place, since torch keeps the layers' versions on the dict itself."""
    is_safe = file.suffix == ".safetensors"
    state = safetensors.torch.load_file(file) if is_safe else torch.load(file, "cpu", weights_only=True)
    for key in list(state):
        value = state.pop(key)
        if not is_head(key):  # It may be for any number of classes.
            # DenseNet's published files say norm.1 for what is now norm1.
            state[re.sub(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)", r"\1", key)] = value
    return state


def _patches(model: Any, images: Tensor) -> Tensor:
    patches = model._process_input(images)
    tokens = torch.cat([model.class_token.expand(patches.shape[0], -1, -1), patches], dim=1)
    return tokens_as_map(model.encoder(tokens), (model.image_size // model.patch_size,) * 2)
