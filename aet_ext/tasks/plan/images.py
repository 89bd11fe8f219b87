"""The size, channels and range of values that suit a new run's images, and words for them."""

import math

import msgspec
import torch

from ..._support.devices import sized_as
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.schema import Config, ImageSettings
from ...config.tables import Table, convert
from ...images import Survey, measure_background, measure_range
from ...inputs.inputs import Inputs
from . import Plan

# Photographs come in both orientations, so up to this aspect ratio a square serves a mixed set best.
_NEARLY_SQUARE = 1.8
_RANGE_KEYS = ("dtype", "low", "high", "fill", "no_data")
# The side of a square with as many pixels as each device trains on at a useful pace.
_LARGEST_SIDE = {"cpu": 64, "cuda": 128}
_STATISTICS_IMAGES = 1024


def choose_shape(plan: Plan) -> None:
    typical, largest = plan.typical, _LARGEST_SIDE[sized_as(plan.device)]
    size = size_within(typical, largest)
    plan.choose(f"the images' own, up to the area of {largest}x{largest}", images={"size": size})
    channels = {"channels": typical.channels}
    if bands := convert(plan.named("images").get("bands", ()), tuple[int, ...], option("channels")):
        # Naming the channel after the colours says that it is data, and not transparency.
        with_alpha = typical.alpha and max(bands) > typical.channels
        channels = {"channels": len(bands), "band_count": typical.channels + with_alpha}
    plan.choose("as the images have them", images=channels)


def choose_range(plan: Plan) -> None:
    """For deep images. What the caller or a parent run gave is kept."""
    if (len(bands := plan.config.images.bands), plan.config.images.channels) == (1, 3):
        plan.overrule(
            "one channel fills all three of a network that takes colour", images={"bands": bands * 3}
        )
    images = plan.config.images
    if images.dtype:
        return
    if not plan.typical.deep:
        if images.low or images.high or images.fill or images.no_data is not None:
            raise InputError("images.low, high, fill and no_data are for deep images, and these have 8 bits")
        return
    found = measure_range(plan.listing, images.format(), images.no_data)
    given = {key: getattr(images, key) or getattr(found, key) for key in ("low", "high", "fill")}
    ends = {key: values * images.channels if len(values) == 1 else values for key, values in given.items()}
    plan.overrule("measured on the images", images=ends | {"dtype": found.dtype, "no_data": found.no_data})


def choose_background(plan: Plan) -> None:
    images = plan.config.images
    if images.background is None and (grey := measure_background(plan.listing, images.format())) != 255:
        plan.overrule("transparent pictures would not show against white", images={"background": grey})


def choose_normalisation(plan: Plan, inputs: Inputs) -> None:
    """By the images' own mean and deviation, for a network that is trained and has been given none."""
    config = plan.config
    if config.frozen or (config.preprocessing["mean"] and config.preprocessing["std"]):
        return
    images = inputs.train(config.network_images.format()).images.sample(_STATISTICS_IMAGES)
    moments = torch.zeros(2, images.format.channels, dtype=torch.float64)
    for batch in images.in_order(max(1, min(32, 2**22 // math.prod(images.format.shape)))):
        pixels = batch.double() / (255 if batch.dtype == torch.uint8 else 1)
        moments += torch.stack([pixels, pixels.square()]).mean((3, 4)).sum(1) / len(images)
    mean, square = moments
    # A constant channel has no spread to divide by; one grey level stands in.
    measured = {"mean": mean, "std": (square - mean.square()).clamp(min=255**-2).sqrt()}
    filled = {
        key: config.preprocessing[key] or tuple(round(value, 4) for value in values.tolist())
        for key, values in measured.items()
    }
    plan.overrule("measured on the images", preprocessing=filled)


def inheritable(images: ImageSettings, typical: Survey) -> Table:
    """Another run's settings, less those that belong to another kind of image than these."""
    dropped = ["reader", *(() if typical.deep else _RANGE_KEYS)]
    if images.band_count not in (typical.channels, typical.channels + typical.alpha):
        dropped += ["bands", "band_count"]
    return {key: value for key, value in msgspec.to_builtins(images).items() if key not in dropped}


def holds_measurements(images: ImageSettings) -> bool:
    """Whether brightness and the balance of channels are signal, which recolouring would teach away."""
    format = images.format()
    is_deep = format.range is not None and not (format.range.takes_eight_bits and max(images.high) <= 255)
    return is_deep or format.given_channels not in (1, 3)


def describe_images(config: Config) -> list[str]:
    images, lines = config.images, []
    if images.bands:
        lines.append(f"channels {', '.join(map(str, images.bands))} of {images.format().given_channels}")
    if images.background is not None:
        lines.append(f"transparency is laid over the grey level {images.background} of 255")
    if images.dtype:
        ends = ", ".join(
            f"{low:.6g} to {high:.6g}" for low, high in zip(images.low, images.high, strict=True)
        )
        no_data = "" if images.no_data is None else f"; {images.no_data:g} means no data"
        lines.append(f"{images.dtype} values, clipped to one range a channel: {ends}{no_data}")
    if (
        config.backbone.get("pretrained")
        and config.backbone["name"].startswith("timm:")
        and images.channels not in (1, 3)
    ):
        lines.append(
            f"the pretrained filters for red, green and blue are repeated over the {images.channels} "
            f"channels in turn, and scaled by 3/{images.channels}"
        )
    return lines


def size_within(typical: Survey, largest: int) -> tuple[int, int]:
    """`largest` is the side of a square with enough pixels."""
    height, width = typical.height, typical.width
    if height * width <= largest**2:
        return height, width
    if max(height, width) / min(height, width) <= (1.02 if typical.one_shape else _NEARLY_SQUARE):
        return (min(largest, height, width),) * 2
    # The long side follows from the short one as it was rounded, so that next to nothing is cut.
    short = max(1, round(largest * math.sqrt(min(height, width) / max(height, width))))
    long = min(largest**2, round(short * max(height, width) / min(height, width)))
    return (short, long) if height < width else (long, short)
