"""The resolver's choice of our own network: which one, and how large for the time, machine and data."""

import math
from typing import NamedTuple

import torch

from .._support import processes
from ..config.schema import Draft
from ..config.tables import Table, convert
from ..runs.build import method_of, takes

# The paper's methods and its baselines were tuned on `small`, and stay there.
_ON_RESIDUAL = ("contrastive-aet", "pseudo-label-sat", "student", "feature-student")
_SMALLEST_SIDE, _USUAL_SIDE = 16, 32
# Effort is in minutes of one core in float32.
_BFLOAT16_GAIN, _CORES_IN_A_GPU = 1.7, 200
# From this effort on, larger images are halved once less, which makes a step this much dearer.
_FINER_EFFORT, _FINER_COST = 4, 2.5


class _Size(NamedTuple):
    least_effort: float
    least_images: int
    width: int
    stages: int
    blocks: int


_SIZES = (
    _Size(0, 0, width=32, stages=1, blocks=1),
    _Size(16, 10_000, width=48, stages=1, blocks=1),
    _Size(60, 10_000, width=64, stages=1, blocks=1),
    _Size(200, 0, width=32, stages=2, blocks=2),
    _Size(1000, 10_000, width=64, stages=3, blocks=2),
)


def backbone_name(given: Table, size: tuple[int, int]) -> str:
    """A request that sets only options of `small`, and names no network, was written for that one."""
    method = convert(given.get("model", {}), Table, "model").get("method")
    options = convert(given.get("backbone", {}), Table, "backbone")
    if "name" in options:
        return options["name"]
    if options.keys() & {"stages", "blocks"}:
        return "residual"
    fits = method in _ON_RESIDUAL and min(size) >= _SMALLEST_SIDE
    return "residual" if fits and not options else "small"


def for_own_network(draft: Draft, image_count: int, device: torch.device) -> Table:
    """The backbone's options, and what goes with them."""
    stem = max(0, round(math.log2(math.sqrt(math.prod(draft.images.size)) / _USUAL_SIDE)))
    if draft.backbone["name"] == "small":
        return {"backbone": {"width": 64 if device.type == "cuda" else 32, "stem": stem}}
    if draft.backbone["name"] != "residual":
        return {}
    effort = _effort(draft, device)
    finer = stem > 0 and effort >= _FINER_EFFORT
    effort /= _FINER_COST if finer else 1
    size = [each for each in _SIZES if effort >= each.least_effort and image_count >= each.least_images][-1]
    # More stages start from a finer map by themselves.
    stem -= finer and size.stages == 1
    chosen: Table = {
        "backbone": {"width": size.width, "stages": size.stages, "blocks": size.blocks, "stem": stem},
        "training": {"bias_rate": 8.0},
    }
    method, side = method_of(draft), min(draft.preprocessing.get("crop") or draft.images.size)
    if takes(method, "view_scale") and size.stages == 1 and side >= _USUAL_SIDE:
        chosen["model"] = {"view_scale": 0.75}
    # These won on upright photographs. They have not been tried with no "up", or under a head.
    if draft.upright and not draft.head and size.stages == 1:
        chosen["backbone"]["fixed_whitening"] = True
        if takes(method, "head_pool"):
            chosen.setdefault("model", {})["head_pool"] = 2
    return chosen


def _effort(draft: Draft, device: torch.device) -> float:
    """It is reckoned and not timed, so that a busy machine gets the same network as a quiet one."""
    on_gpu = device.type == "cuda"
    # Steps and epochs say nothing of the time at hand, and must not cost more for being many.
    minutes = draft.training.minutes or (10 if on_gpu else 0)
    cores = _CORES_IN_A_GPU if on_gpu else torch.get_num_threads()
    gain = _BFLOAT16_GAIN if draft.training.precision == "bfloat16" and not on_gpu else 1
    return minutes * cores * gain * processes.count()
