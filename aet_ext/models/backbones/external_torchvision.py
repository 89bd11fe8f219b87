"""torchvision's classification models, as `resnet50` or, to choose weights, `resnet50.IMAGENET1K_V1`."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models
from torchvision.models.vision_transformer import interpolate_embeddings

from ..._support.errors import choose
from ..._support.messages import option
from .base import Backbone
from .external import External, Traits, tokens_as_map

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
    if architecture.startswith("vit"):
        if file:
            state = torch.load(file, weights_only=True)
        else:
            state = weights.get_state_dict(check_hash=True) if pretrained else None
        return External(_transformer(architecture, state, size), 3, size, _patches)
    if pretrained and not file:
        model = models.get_model(architecture, weights=weights)
    else:
        model = models.get_model(
            architecture, **{"init_weights": True} if architecture in _INCEPTIONS else {}
        )
    if file:
        model.load_state_dict(torch.load(file, weights_only=True))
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


def _transformer(architecture: str, state: Any, size: tuple[int, int]) -> nn.Module:
    patch = int(architecture.rpartition("_")[2])
    if size[0] != size[1] or size[0] % patch:
        raise ValueError(f"{architecture} takes squares whose side is a multiple of {patch}, not {size}")
    model = models.get_model(architecture, image_size=size[0])
    model.heads = nn.Identity()
    if state is not None:
        state = interpolate_embeddings(size[0], patch, state)
        model.load_state_dict({key: value for key, value in state.items() if not key.startswith("heads.")})
    return model


def _patches(model: Any, images: Tensor) -> Tensor:
    patches = model._process_input(images)
    tokens = torch.cat([model.class_token.expand(patches.shape[0], -1, -1), patches], dim=1)
    return tokens_as_map(model.encoder(tokens), (model.image_size // model.patch_size,) * 2)
