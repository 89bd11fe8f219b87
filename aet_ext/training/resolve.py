"""Choices that a preset leaves to the data and the machine."""

import math

import msgspec
import torch

from ..config.schema import Config
from ..config.tables import Table, convert, merge
from ..data import ImageSet, Listing, survey
from ..data.splits import spread
from ..runs.build import spell_out
from .plan_external import for_external_backbone, with_backbone_rate

# The side of a square with as many pixels as each device trains on at a useful pace.
_LARGEST_SIDE = {"cpu": 64, "cuda": 128}
# Photographs come in both orientations, so up to this aspect ratio a square serves them best.
_NEARLY_SQUARE = 1.8
_STATISTICS_IMAGES = 1024


def plan(given: Table, listing: Listing, device: torch.device) -> Config:
    """`given`, with size, channels, backbone, batch and precision chosen where it names none."""
    on_gpu = device.type == "cuda"
    chosen: Table = {"backbone": {"name": "small", "width": 64 if on_gpu else 32}, "training": {}}
    if on_gpu:
        chosen["training"] = {"batch_size": 256, "labeled_batch_size": 64}
        if torch.cuda.is_bf16_supported(including_emulation=False):
            chosen["training"]["precision"] = "bfloat16"
    if not {"size", "channels"} <= convert(given.get("images", {}), Table, "images").keys():
        typical = survey(listing)
        size = _choose_size(typical.height, typical.width, _LARGEST_SIDE[device.type])
        chosen["images"] = {"size": size, "channels": typical.channels}

    draft = convert(merge(chosen, given), Config)
    chosen = merge(chosen, for_external_backbone(draft, given, device))
    height, width = convert(merge(chosen, given), Config).images.size
    chosen["backbone"]["stem"] = max(0, round(math.log2(math.sqrt(height * width) / 32)))
    chosen.setdefault("preprocessing", {})["padding"] = min(height, width) // 8
    return with_backbone_rate(spell_out(convert(merge(chosen, given), Config)))


def with_pixel_statistics(config: Config, images: ImageSet) -> Config:
    """`config` normalising by the images' own mean and deviation, where it names none."""
    if config.preprocessing["mean"] and config.preprocessing["std"]:
        return config
    rows = spread(len(images), _STATISTICS_IMAGES)
    moments = torch.zeros(2, images.format.channels, dtype=torch.float64)
    for batch in images.batches((part, None) for part in rows.split(32)):
        pixels = batch.double() / 255
        moments += torch.stack([pixels, pixels.square()]).mean((3, 4)).sum(1) / len(rows)
    mean, square = moments
    # A constant channel has no spread to divide by; one grey level stands in.
    measured = {"mean": mean, "std": (square - mean.square()).clamp(min=255**-2).sqrt()}
    filled = {
        key: config.preprocessing[key] or tuple(round(value, 4) for value in values.tolist())
        for key, values in measured.items()
    }
    return msgspec.structs.replace(config, preprocessing=config.preprocessing | filled)


def _choose_size(height: int, width: int, largest: int) -> tuple[int, int]:
    if height * width <= largest**2:
        return height, width
    if max(height, width) / min(height, width) <= _NEARLY_SQUARE:
        return (min(largest, height, width),) * 2
    factor = largest / math.sqrt(height * width)
    return max(1, round(height * factor)), max(1, round(width * factor))
