"""The size, channels and range of values that suit a new run's images, and words for them."""

import math

from msgspec.structs import replace

from .._support import messages
from .._support.errors import InputError
from ..config.schema import Draft, Images
from ..config.tables import Table, convert
from ..data import Listing, Survey, measure_range

# Photographs come in both orientations, so up to this aspect ratio a square serves a mixed set best.
_NEARLY_SQUARE = 1.8
_RANGE_KEYS = ("dtype", "low", "high", "fill", "no_data")


def choose_shape(given: Table, typical: Survey, largest: int) -> Table:
    """`given` is the caller's table of images. `largest` is the side of a square with enough pixels."""
    chosen: Table = {"size": _size(typical, largest), "channels": typical.channels}
    if bands := convert(given.get("bands", ()), tuple[int, ...], messages.option("channels")):
        # Naming the channel after the colours says that it is data, and not transparency.
        with_alpha = typical.alpha and max(bands) > typical.channels
        chosen |= {"channels": len(bands), "band_count": typical.channels + with_alpha}
    return chosen


def inheritable(images: Table, typical: Survey) -> Table:
    """A parent's settings, less those that belong to another kind of image than these."""
    dropped = ["stretch", *(() if typical.deep else _RANGE_KEYS)]
    if images["band_count"] not in (typical.channels, typical.channels + typical.alpha):
        dropped += ["bands", "band_count"]
    return {key: value for key, value in images.items() if key not in dropped}


def with_range(images: Images, listing: Listing, typical: Survey) -> Images:
    """`images` with a range if they are deep. What the caller or a parent run gave is kept."""
    if images.dtype or images.stretch:
        return images
    if not typical.deep:
        if images.low or images.high or images.fill or images.no_data is not None:
            raise InputError("images.low, high, fill and no_data are for deep images, and these have 8 bits")
        return images
    found = measure_range(listing, images.format(), images.no_data)
    given = {key: getattr(images, key) or getattr(found, key) for key in ("low", "high", "fill")}
    ends = {key: values * images.channels if len(values) == 1 else values for key, values in given.items()}
    return replace(images, dtype=found.dtype, no_data=found.no_data, **ends)


def holds_measurements(images: Images) -> bool:
    """Whether brightness and the balance of channels are signal, which recolouring would teach away."""
    format = images.format()
    is_deep = format.range is not None and not (format.range.takes_eight_bits and max(images.high) <= 255)
    return is_deep or format.given_channels not in (1, 3)


def describe_images(config: Draft) -> list[str]:
    images, lines = config.images, []
    if images.bands:
        lines.append(f"channels {', '.join(map(str, images.bands))} of {images.format().given_channels}")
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


def _size(typical: Survey, largest: int) -> tuple[int, int]:
    height, width = typical.height, typical.width
    if height * width <= largest**2:
        return height, width
    if max(height, width) / min(height, width) <= (1.02 if typical.one_shape else _NEARLY_SQUARE):
        return (min(largest, height, width),) * 2
    # The long side follows from the short one as it was rounded, so that next to nothing is cut.
    short = max(1, round(largest * math.sqrt(min(height, width) / max(height, width))))
    long = min(largest**2, round(short * max(height, width) / min(height, width)))
    return (short, long) if height < width else (long, short)
