"""A backbone's weights as a file for use elsewhere, with the lines that say how to feed it."""

import io

import safetensors.torch
import torch

from .._support.messages import option
from ..config.schema import Config
from ..features.pretrained import PretrainedFeatures
from ..models import Model
from ..models.backbones.external import External


def to_state_dict(backbone: torch.nn.Module, *, as_safetensors: bool) -> bytes:
    """The weights, under the names that they have in the model that the backbone came from."""
    network = backbone.network if isinstance(backbone, External) else backbone
    weights = network.state_dict()
    # In place, which keeps the modules' version numbers.
    for name, tensor in weights.items():
        weights[name] = tensor.clone(memory_format=torch.contiguous_format)
    if as_safetensors:
        return safetensors.torch.save(weights)
    buffer = io.BytesIO()
    torch.save(weights, buffer)
    return buffer.getvalue()


def describe_state_dict(model: Model | PretrainedFeatures, config: Config) -> list[str]:
    preprocessing = model.preprocessing
    height, width = preprocessing.crop or preprocessing.size or config.images.size
    name = config.backbone["name"] if isinstance(model, Model) else model.settings.name
    description = [
        f"the weights of the backbone {name}, with no head",
        f"input: N x {model.backbone.in_channels} x {height} x {width} in [0, 1], "
        f"minus {preprocessing.mean}, divided by {preprocessing.std}",
    ]
    if (images := config.images).bands:
        description.append(f"its channels are {images.bands} of the images', counted from 1")
    if images.dtype:
        description.append(f"0 is {images.low} and 1 is {images.high}, in the images' own units")
    if isinstance(model, Model) and model.turns_images:
        description.append(
            f'it does not turn images to the learned "up" as this run does; {option("format", "onnx")} does'
        )
    return description
