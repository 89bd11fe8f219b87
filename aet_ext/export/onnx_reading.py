"""What the commands do to an image before any network sees it, as an ONNX graph for any size."""

import numpy as np
import onnx
import onnx.compose
import onnx.inliner
import onnx.numpy_helper
import onnx.parser
from PIL import Image

from ..config.schema import ImageSettings
from ..images.decode.image_format import LEVELS, NEARLY_FILLS
from ..transforms.units import Units

# `fit_planes`, with Pillow's arithmetic to the bit. ONNX's own Resize is off by a grey level here and there,
# which moves the probabilities of a head on DINOv2 by tenths.
_FIT = """
<ir_version: {ir_version}, opset_import: ["": {opset}, "aet": 1]>
fit ({type}[batch, {given_channels}, {sides}] images) => (float[batch, {channels}, {height}, {width}] fitted)
<double[2] size = {{{height}, {width}}}, int64[2] axes = {{2, 3}}, double fills = {{{fills}}},
 double one = {{1}}, double two = {{2}}, int64[1] down = {{0}}, int64[1] across = {{1}}>
{{
    whole_sides = Shape <start = 2> (images)
    sides = Cast <to = 11> (whole_sides)
    factors = Div (size, sides)
    factor = {reduce} (factors)
    exact = Mul (sides, factor)
    rounded = Round (exact)
    some = Max (rounded, one)
    enough = Mul (size, fills)
    is_short = Less (exact, enough)
    filling = Max (some, size)
    scaled = Where (is_short, some, filling)
    kept = Min (scaled, size)
    excess = Sub (scaled, kept)
    half_excess = Div (excess, two)
    first = Floor (half_excess)
    last = Add (first, kept)
    starts = aet.edge (first, sides, scaled)
    ends = aet.edge (last, sides, scaled)
    short_spans = Sub (ends, starts)
    spans = Cast <to = 11> (short_spans)
    steps = Div (spans, kept)
    {to_levels}
    lost = Sub (sides, kept)
    lost_rows = Gather (lost, down)
    lost_columns = Gather (lost, across)
    doubled = Mul (lost_columns, two)
    threshold = Max (doubled, least_lost)
    is_tall = Greater (lost_rows, threshold)
    rows = aet.matrix (down, across, sides, kept, starts, steps)
    columns = aet.matrix (across, down, sides, kept, starts, steps)
    small = aet.resize (levels, is_tall, rows, columns)
    {to_unit}
    margin = Sub (size, kept)
    half_margin = Div (margin, two)
    before = Floor (half_margin)
    after = Sub (margin, before)
    margins = Concat <axis = 0> (before, after)
    pads = Cast <to = 7> (margins)
    fitted = Pad (unit, pads, , axes)
}}

<domain: "aet", opset_import: ["": {opset}]>
edge (place, sides, scaled) => (in_image)
{{
    product = Mul (place, sides)
    quotient = Div (product, scaled)
    in_image = Cast <to = 1> (quotient)
}}

<domain: "aet", opset_import: ["": {opset}, "aet": 1]>
resize (levels, is_tall, rows, columns) => (small)
{{
    small = If (is_tall) <
        then_branch = rows_first () => (double[?, ?, ?, ?] tall) {{
            lowered = aet.weigh (rows, levels)
            tall = aet.weigh (lowered, columns)
        }},
        else_branch = columns_first () => (double[?, ?, ?, ?] wide) {{
            narrowed = aet.weigh (levels, columns)
            wide = aet.weigh (rows, narrowed)
        }}
    >
}}

<domain: "aet", opset_import: ["": {opset}]>
weigh (left, right) => (result)
{{
    sums = MatMul (left, right)
    {round_pixels}
}}

# The matrix that scales one axis. It is made the right way round, as onnxruntime 1.20 fails to transpose it.
<domain: "aet", opset_import: ["": {opset}]>
matrix (axis, other, sides, kept, starts, steps) => (result)
{{
    zero = Constant <value = double {{0}}> ()
    half = Constant <value = double {{0.5}}> ()
    one = Constant <value = double {{1}}> ()
    index = Squeeze (axis)
    side = Gather (sides, index)
    count = Gather (kept, index)
    short_start = Gather (starts, axis)
    start = Cast <to = 11> (short_start)
    step = Gather (steps, axis)
    targets = Range (half, count, one)
    offsets = Mul (targets, step)
    shifted = Add (offsets, start)
    centres = Unsqueeze (shifted, other)
    places = Range (half, side, one)
    sources = Unsqueeze (places, axis)
    apart = Sub (sources, centres)
    distances = Abs (apart)
    reach = Max (step, one)
    relative = Div (distances, reach)
    nearness = Sub (one, relative)
    triangles = Max (nearness, zero)
    totals = ReduceSum (triangles, other)
    weights = Div (triangles, totals)
    {round_weights}
}}
"""
# For 8 bits, Pillow's weights have 22 binary places, and each pass ends in whole grey levels.
_FOR_BYTES = {
    "round_weights": """
        precision = Constant <value = double {4194304}> ()
        large = Mul (weights, precision)
        raised = Add (large, half)
        whole = Floor (raised)
        result = Div (whole, precision)""",
    "round_pixels": """
        half = Constant <value = double {0.5}> ()
        raised = Add (sums, half)
        result = Floor (raised)""",
    "to_unit": """
        short = Cast <to = 1> (small)
        unit = Div (short, white)""",
}
_FOR_DEEP = {
    "round_weights": "result = Identity (weights)",
    "round_pixels": """
        short = Cast <to = 1> (sums)
        result = Cast <to = 11> (short)""",
    "to_unit": """
        short = Cast <to = 1> (small)
        many = Mul (short, white)
        whole = Round (many)
        unit = Div (whole, white)""",
}


def input_type(images: ImageSettings) -> str:
    return images.dtype or "uint8"


def reading_graph(images: ImageSettings, ir_version: int, opset: int) -> onnx.ModelProto:
    """From `images` as their files hold them to `fitted`, from 0 to 1."""
    height, width = images.size
    steps, constants = _to_levels(images)
    constants["white"] = np.array(LEVELS if images.dtype else 255, np.float32)
    constants["least_lost"] = np.array(0.0 if _tall_images_lose_rows_first() else np.inf)
    text = _FIT.format(
        ir_version=ir_version,
        opset=opset,
        reduce="ReduceMin" if images.format().whole else "ReduceMax",
        fills=NEARLY_FILLS,
        type={"float32": "float", "float64": "double"}.get(input_type(images), input_type(images)),
        given_channels=images.format().given_channels,
        to_levels="\n".join(steps),
        **(_FOR_DEEP if images.dtype else _FOR_BYTES),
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
    model = onnx.compose.add_prefix(
        model, "fit/", rename_inputs=False, rename_outputs=False, rename_functions=False
    )
    model = onnx.inliner.inline_local_functions(model)
    del model.opset_import[1:]
    for node in model.graph.node:  # onnxruntime 1.20 refuses a graph in which it has fused nameless nodes.
        node.name = node.output[0]
    return model


def _tall_images_lose_rows_first() -> bool:
    """Pillow 13 does so and Pillow 11 does not, and the order decides how pixels are rounded."""
    tall = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 9), dtype=np.uint8))
    linear = Image.Resampling.BILINEAR
    return tall.resize((8, 24), linear) != tall.resize((8, 64), linear).resize((8, 24), linear)


def _to_levels(images: ImageSettings) -> tuple[list[str], dict[str, np.ndarray]]:
    """`samples.to_levels`, from `images` to `levels`, with its constants."""
    exact = np.result_type(input_type(images), np.float32)
    cast = f"Cast <to = {onnx.helper.np_dtype_to_tensor_dtype(exact)}>"
    steps, constants = [f"values = {cast} (images)"], {}
    if images.bands:
        steps = [f"all = {cast} (images)", "values = Gather <axis = 1> (all, bands)"]
        constants["bands"] = np.array(images.bands, np.int64) - 1
    if not images.dtype:
        return [*steps, "levels = Cast <to = 11> (values)"], constants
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
        "shares = Div (shifted, span)",
        "short_shares = Cast <to = 1> (shares)",
        "levels = Cast <to = 11> (short_shares)",
    ], constants
