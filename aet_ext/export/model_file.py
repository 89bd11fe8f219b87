"""A run's model as a file for use elsewhere, with the lines that say how to feed it."""

import io
from pathlib import Path

import safetensors.torch
import torch

from .._support import extras
from .._support.errors import InputError, choose
from .._support.messages import option
from ..config.schema import Config
from ..inference.features import POOL
from ..models import Backbone, Model
from ..models.backbones.external import External
from ..runs.folder import RunFolder
from .output import new_file

_FORMAT_OF = {".onnx": "onnx", ".pt": "state-dict", ".pth": "state-dict", ".safetensors": "state-dict"}


def export(run: RunFolder, out: Path, format: str, pool: int | None, overwrite: bool) -> list[str]:
    if choose(format, ("onnx", "state-dict"), "format") == "onnx":
        extras.require("onnx", option("format", "onnx"))
    elif pool:
        raise InputError(f"{option('pool')} is for {option('format', 'onnx')}; a state dict holds no pooling")
    if _FORMAT_OF.get(out.suffix.lower(), format) != format:
        raise InputError(f"{option('out', out)} is named like another format than {option('format', format)}")
    with new_file(out, overwrite) as file:
        if format == "onnx":
            model = run.model_for_use(torch.device("cpu"))
            content, description = _onnx(model, run.config, pool or POOL)
        else:
            model = run.network_for_use()
            content = to_state_dict(model.backbone, as_safetensors=out.suffix.lower() == ".safetensors")
            description = _describe_state_dict(model, run.config)
        if file is not None:
            file.write(content)
    return [f"{out}: {len(content):,} bytes", *description]


def to_state_dict(backbone: Backbone, *, as_safetensors: bool) -> bytes:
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


def _onnx(model: Model, config: Config, pool: int) -> tuple[bytes, list[str]]:
    from .onnx_model import input_type, to_onnx  # It needs the extra.

    images = config.images
    content, outputs, error = to_onnx(model, images, pool)
    size = "{} x {}".format(*images.size)
    sides = f"H x W, scaled and cropped to {size} inside" if images.resize else size
    return content, [
        f"input: images, {input_type(images)}, N x {images.format().given_channels} x {sides}",
        f"outputs: {', '.join(outputs)}",
        f"onnxruntime agrees with torch to {error:.0e}",
    ]


def _describe_state_dict(model: Model, config: Config) -> list[str]:
    preprocessing = model.preprocessing
    height, width = preprocessing.crop or config.network_images.size
    description = [
        f"the weights of the backbone {config.backbone['name']}, with no head",
        f"input: N x {config.images.channels} x {height} x {width} in [0, 1], "
        f"minus {preprocessing.mean}, divided by {preprocessing.std}",
    ]
    if (images := config.images).bands:
        description.append(f"its channels are {images.bands} of the images', counted from 1")
    if images.dtype:
        description.append(f"0 is {images.low} and 1 is {images.high}, in the images' own units")
    if model.turns_images:
        description.append(
            f'it does not turn images to the learned "up" as this run does; {option("format", "onnx")} does'
        )
    return description
