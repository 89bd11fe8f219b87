"""A backbone's weights, under the names that they have in the model that it came from."""

import io

import safetensors.torch
import torch

from ..models import Backbone
from ..models.backbones.external import External


def to_state_dict(backbone: Backbone, *, as_safetensors: bool) -> bytes:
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
