"""A model as an ONNX graph of standard operators, from images as their files hold them to its answers."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import onnx.compose
import onnx.numpy_helper
import onnx.parser
import onnxruntime
import torch
from torch import nn

from .. import __version__
from .._support.errors import InputError, Stopped
from .._support.messages import option
from ..config.schema import ImageSettings
from ..images.decode.image_format import NEARLY_FILLS
from ..transforms import Preprocessing
from ..transforms.units import Units

# The first with antialiased resizing.
_OPSET = 18
_LARGEST_BYTES = 2**31
# Of each output's largest value. Float32 sums in another order stay well below it.
TOLERANCE = 1e-3

# `Preprocessing._fit` for any size: scale with antialiasing, and cut the centre or pad. Tracing it would
# fix the size that was traced.
_FIT = """
<ir_version: {ir_version}, opset_import: ["": {opset}]>
fit ({type}[batch, {given_channels}, {sides}] images) => (float[batch, {channels}, {height}, {width}] fitted)
<int64[2] size = {{{height}, {width}}}, int64[2] axes = {{2, 3}}, int64 two = {{2}}, double one = {{1}},
 double fills = {{{fills}}}>
{{
    sides = Shape <start = 2> (images)
    real_sides = Cast <to = 11> (sides)
    real_size = Cast <to = 11> (size)
    factors = Div (real_size, real_sides)
    factor = {reduce} (factors)
    scaled = Mul (real_sides, factor)
    rounded = Round (scaled)
    some = Max (rounded, one)
    enough = Mul (real_size, fills)
    is_short = Less (scaled, enough)
    filling = Max (some, real_size)
    chosen = Where (is_short, some, filling)
    covering = Cast <to = 7> (chosen)
    {to_unit}
    leading = Shape <end = 2> (unit)
    shape = Concat <axis = 0> (leading, covering)
    resized = Resize <mode = "linear", antialias = 1, exclude_outside = 1> (unit, , , shape)
    margin = Sub (size, covering)
    before = Div (margin, two)
    after = Sub (margin, before)
    pads = Concat <axis = 0> (before, after)
    fitted = Pad (resized, pads, , axes)
}}
"""


def to_onnx(
    outputs: nn.Module, names: list[str], images: ImageSettings, classes: tuple[str, ...]
) -> tuple[bytes, list[str]]:
    """The file's content, and lines that say how to feed it. `outputs` gives a tensor for each of `names`."""
    if sum(parameter.nbytes for parameter in outputs.parameters()) >= _LARGEST_BYTES:
        raise InputError(
            f"this model is over the 2 GB that an ONNX file holds; use {option('format', 'state-dict')}"
        )
    network = _trace(outputs.eval(), names, images)
    graph = onnx.compose.merge_models(
        _fitting(images, network.ir_version),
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
        f"onnxruntime agrees with torch to {_compare(content, outputs, images):.0e}",
    ]


def _trace(outputs: nn.Module, names: list[str], images: ImageSettings) -> onnx.ModelProto:
    try:
        with _quiet():
            program = torch.onnx.export(
                outputs,
                (torch.zeros(2, images.channels, *images.size),),
                input_names=["pixels"],
                output_names=names,
                dynamic_shapes=({0: "batch"},),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Stopped(f"torch cannot export this backbone to ONNX: {cause}") from error
    assert program is not None
    network = program.model_proto
    # Each node would otherwise carry a stack trace, with the paths of the machine that exported it.
    for node in network.graph.node:
        node.ClearField("metadata_props")
    return network


def _fitting(images: ImageSettings, ir_version: int) -> onnx.ModelProto:
    height, width = images.size
    steps, constants = _to_unit(images)
    text = _FIT.format(
        ir_version=ir_version,
        opset=_OPSET,
        reduce="ReduceMin" if images.format().whole else "ReduceMax",
        fills=NEARLY_FILLS,
        type={"float32": "float", "float64": "double"}.get(input_type(images), input_type(images)),
        given_channels=images.format().given_channels,
        to_unit="\n".join(steps),
        channels=images.channels,
        height=height,
        width=width,
        # A run that never scales its images must not start to here.
        sides="height, width" if images.resize else f"{height}, {width}",
    )
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in constants.items()
    )
    # The prefix keeps its names apart from those that torch chose.
    return onnx.compose.add_prefix(model, "fit/", rename_inputs=False, rename_outputs=False)


def input_type(images: ImageSettings) -> str:
    return images.dtype or "uint8"


def _to_unit(images: ImageSettings) -> tuple[list[str], dict[str, np.ndarray]]:
    """`Units.convert`, from `images` to `unit`, with its constants."""
    exact = np.result_type(input_type(images), np.float32)
    cast = f"Cast <to = {onnx.helper.np_dtype_to_tensor_dtype(exact)}>"
    steps, constants = [f"values = {cast} (images)"], {}
    if images.bands:
        steps = [f"all = {cast} (images)", "values = Gather <axis = 1> (all, bands)"]
        constants["bands"] = np.array(images.bands, np.int64) - 1
    if not images.dtype:
        return [*steps, "unit = Div (values, white)"], constants | {"white": np.array(255, exact)}
    for name in ("low", "high", "fill"):
        constants[name] = np.array(getattr(images, name), exact)[:, None, None]
    constants["span"] = constants["high"] - constants["low"]
    constants["limit"] = np.array(Units(images.format()).limit, exact)
    constants["no_data"] = np.array(np.nan if images.no_data is None else images.no_data, exact)
    return [
        *steps,
        "magnitude = Abs (values)",
        "finite = Less (magnitude, limit)",
        "declared = Equal (values, no_data)",
        "measured = Where (finite, values, fill)",
        "filled = Where (declared, fill, measured)",
        "raised = Max (filled, low)",
        "clipped = Min (raised, high)",
        "shifted = Sub (clipped, low)",
        "levels = Div (shifted, span)",
        "unit = Cast <to = 1> (levels)",
    ], constants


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


def _compare(content: bytes, outputs: nn.Module, images: ImageSettings) -> float:
    height, width = images.size
    shapes = [(1, height, width), (3, height, width)]
    if images.resize:
        shapes += [(2, 2 * height + 1, 3 * width), (1, height, width // 2 + 1)]
    with _in_onnxruntime("does not load"):
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    generator = np.random.default_rng(0)
    errors, format = [], images.format()
    reading = Preprocessing(size=images.size, whole=format.whole, units=Units(format))
    for shape in shapes:
        pixels = torch.from_numpy(_trial_images(images, shape, generator))
        with _in_onnxruntime(f"fails on images of {tuple(pixels.shape)}"):
            answers = session.run(None, {"images": pixels.numpy()})
        with torch.no_grad():
            for answer, expected in zip(answers, outputs(reading._fit(pixels)), strict=True):
                errors.append(
                    (torch.from_numpy(answer) - expected).abs().max() / (expected.abs().max() + 1e-12)
                )
    worst = float(torch.stack(errors).max())
    if not worst <= TOLERANCE:
        raise Stopped(f"onnxruntime's answers differ from torch's by {worst:.1e}, so nothing was written")
    return worst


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
