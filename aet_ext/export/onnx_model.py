"""A model as an ONNX graph of standard operators, from images as their files hold them to its answers."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Its official builds report to Microsoft unless this is set when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnx.compose
import onnxruntime
import torch
from torch import nn

from .. import __version__
from .._support.errors import InputError, Stopped
from .._support.messages import option
from ..config.schema import ImageSettings
from ..images import Images
from ..images.originals import Arrays
from .onnx_reading import input_type, reading_graph

# The first with antialiased resizing.
_OPSET = 18
_LARGEST_BYTES = 2**31
# Of each output's largest value. Float32 sums in another order stay well below it.
TOLERANCE = 1e-3


def to_onnx(
    outputs: nn.Module, names: list[str], images: ImageSettings, classes: tuple[str, ...]
) -> tuple[bytes, list[str]]:
    """The file's content, and lines that say how to feed it.

    `outputs` gives a tensor for each of `names`: first the answers of its `predictor`, if that has a head.
    """
    if sum(parameter.nbytes for parameter in outputs.parameters()) >= _LARGEST_BYTES:
        raise InputError(
            f"this model is over the 2 GB that an ONNX file holds; use {option('format', 'state-dict')}"
        )
    network = trace(
        outputs.eval(), torch.zeros(2, images.channels, *images.size), {0: "batch"}, "pixels", names
    )
    graph = onnx.compose.merge_models(
        reading_graph(images, network.ir_version, _OPSET),
        network,
        [("fitted", "pixels")],
        name="aet",
        producer_name="aet-ext",
        producer_version=__version__,
    )
    if classes:
        onnx.helper.set_model_props(graph, {"classes": json.dumps(classes, ensure_ascii=False)})
    content = graph.SerializeToString()
    size = "{} x {}".format(*images.size)
    cut = "padded" if images.format().whole else "cropped"
    sides = f"H x W, scaled and {cut} to {size} inside" if images.resize else size
    return content, [
        f"input: images, {input_type(images)}, N x {images.format().given_channels} x {sides}",
        f"outputs: {', '.join(names)}",
        _compare(content, outputs, images),
    ]


def trace(
    outputs: nn.Module, example: torch.Tensor, free: dict[int, Any], name: str, names: list[str]
) -> onnx.ModelProto:
    try:
        with _quiet():
            program = torch.onnx.export(
                outputs,
                (example,),
                input_names=[name],
                output_names=names,
                dynamic_shapes=(free,),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Stopped(f"torch cannot export this backbone to ONNX: {cause}") from error
    assert program is not None
    # Each node would otherwise carry a stack trace, with the paths of the machine that exported it.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program.model_proto


def session_of(content: bytes) -> onnxruntime.InferenceSession:
    with _in_onnxruntime("does not load"):
        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _trial_images(
    images: ImageSettings, shape: tuple[int, ...], generator: np.random.Generator
) -> np.ndarray:
    """Noise over the range of each channel that is used, with a pixel of no data."""
    count, height, width = shape
    values = generator.random((count, images.format().given_channels, height, width))
    if not images.dtype:
        return (256 * values).astype(np.uint8)
    noise = values.copy()
    for band, low, high in zip(
        images.bands or range(1, images.channels + 1), images.low, images.high, strict=True
    ):
        values[:, band - 1] = low + (high - low) * noise[:, band - 1]
    if images.no_data is not None or "float" in images.dtype:
        values[:, :, 0, 0] = np.nan if images.no_data is None else images.no_data
    return values.astype(images.dtype)


def _compare(content: bytes, outputs: nn.Module, images: ImageSettings) -> str:
    """The graph must do what torch does. What is said is how far it is from `predict`, which may round."""
    predictor: Any = outputs.predictor
    height, width = images.size
    shapes = [(1, height, width), (3, height, width)]
    if images.resize:
        shapes += [
            (2, 2 * height + 1, 3 * width),
            (1, height, width // 2 + 1),
            (1, 4 * height + 1, width + 2),
        ]
    session = session_of(content)
    generator = np.random.default_rng(0)
    errors, gaps = [], []
    for shape in shapes:
        pixels = _trial_images(images, shape, generator)
        with _in_onnxruntime(f"fails on images of {pixels.shape}"):
            answers = session.run(None, {"images": pixels})
        read = Images(Arrays("", pixels), np.arange(len(pixels)), images.format())
        if predictor.head is not None:
            predicted = torch.cat(list(predictor.answers(read, exact=predictor.features.is_coarse)))
            gaps.append((torch.from_numpy(answers[0]) - predicted).abs().max())
        with torch.no_grad():
            for answer, expected in zip(answers, outputs(read.read(torch.arange(len(read)))), strict=True):
                error = (torch.from_numpy(answer).float() - expected.float()).abs().max()
                errors.append(error / (expected.float().abs().max() + 1e-12))
    worst = float(torch.stack(errors).max())
    if not worst <= TOLERANCE:
        raise Stopped(f"onnxruntime's answers differ from torch's by {worst:.1e}, so nothing was written")
    measure = f"predict to {max(gaps):.0e}" if gaps else f"torch to {worst:.0e}"
    return f"onnxruntime agrees with {measure} on trial images"


@contextmanager
def _in_onnxruntime(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its errors share no base class.
        raise Stopped(f"in onnxruntime the model {fault}, so nothing was written: {error}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own deprecations and missing options. The comparison is what counts."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
