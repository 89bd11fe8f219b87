"""A backbone's weights, under the names that they have in the model that it came from."""

import io

import safetensors.torch
import torch

from ..models import Backbone
from ..models.backbones.external import External


def to_state_dict(backbone: Backbone, *, as_safetensors: bool) -> bytes:
    network = backbone.network if isinstance(backbone, External) else backbone
    weights = {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }
    if as_safetensors:
        return safetensors.torch.save(weights)
    buffer = io.BytesIO()
    torch.save(weights, buffer)
    return buffer.getvalue()
