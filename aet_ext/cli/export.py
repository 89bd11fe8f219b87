"""Write a run's model as ONNX, which runs without this package, or its backbone as a state dict."""

import argparse
from typing import TYPE_CHECKING

from .._support import extras
from .._support.errors import InputError
from . import _options, _outputs

if TYPE_CHECKING:
    from ..config.schema import Config
    from ..models import Model

_FORMAT_OF = {".onnx": "onnx", ".pt": "state-dict", ".pth": "state-dict", ".safetensors": "state-dict"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=_options.path, metavar="RUN")
    parser.add_argument(
        "--format",
        choices=("onnx", "state-dict"),
        required=True,
        help="a state dict is for torch.load, or in safetensors if FILE ends in .safetensors",
    )
    _outputs.add_out(parser)
    _outputs.add_pool(parser)


def run(options: argparse.Namespace) -> None:
    if options.format == "onnx":
        extras.require("onnx", "--format onnx")
    elif options.pool:
        raise InputError("--pool is for --format onnx; a state dict holds no pooling")
    if _FORMAT_OF.get(options.out.suffix.lower(), options.format) != options.format:
        raise InputError(f"--out {options.out} is named like another format than --format {options.format}")

    import torch

    from ..deploy.output import new_file
    from ..runs.folder import Run

    stored = Run(options.folder)
    with new_file(options.out, options.overwrite) as file:
        assert file is not None, "no other process has been joined"
        convert = _onnx if options.format == "onnx" else _state_dict
        content, description = convert(stored.model_for_use(torch.device("cpu")), stored.config, options)
        file.write(content)
    print(f"{options.out}: {len(content):,} bytes", *description, sep="\n  ")


def _onnx(model: "Model", config: "Config", options: argparse.Namespace) -> tuple[bytes, list[str]]:
    from ..export.onnx_model import to_onnx
    from ..inference.features import POOL

    images = config.images
    content, outputs, error = to_onnx(model, images, options.pool or POOL)
    size = "{} x {}".format(*images.size)
    sides = f"H x W, scaled and cut to {size} inside" if images.resize else size
    return content, [
        f"input: images, uint8, N x {images.channels} x {sides}",
        f"outputs: {', '.join(outputs)}",
        f"onnxruntime agrees with torch to {error:.0e}",
    ]


def _state_dict(model: "Model", config: "Config", options: argparse.Namespace) -> tuple[bytes, list[str]]:
    from ..deploy.state_dict import to_state_dict

    content = to_state_dict(
        model.encoder.backbone, as_safetensors=options.out.suffix.lower() == ".safetensors"
    )
    preprocessing = model.preprocessing
    height, width = preprocessing.crop or config.images.size
    description = [
        f"the weights of the backbone {config.backbone['name']}, with no head",
        f"input: N x {config.images.channels} x {height} x {width} in [0, 1], "
        f"minus {preprocessing.mean}, divided by {preprocessing.std}",
    ]
    if model._turns_images:
        description.append('it does not turn images to the learned "up" as this run does; --format onnx does')
    return content, description
