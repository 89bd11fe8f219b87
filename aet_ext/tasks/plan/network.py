"""Which network a run trains, and how large for the time, the machine and the data."""

import math
from typing import NamedTuple

import torch

from ..._support import processes
from ...config.arguments import takes
from ...config.build import method_of
from ...config.tables import Table
from . import Plan
from .library import choose_for_library
from .views import crops_freely

# With 100 labels a class, supervised training was three points better on `small`.
_ON_RESIDUAL = (
    *("contrastive-aet", "pseudo-label-sat", "student", "feature-student"),
    *("aet", "avt", "sat", "rotnet"),
)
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


# With nothing but transformations to decode, a wider network gains more than a deeper one.
_WIDER_SIZES = (
    _Size(0, 0, width=32, stages=1, blocks=1),
    _Size(6, 10_000, width=48, stages=1, blocks=1),
    _Size(24, 10_000, width=64, stages=1, blocks=1),
    _Size(100, 10_000, width=96, stages=1, blocks=1),
    _Size(400, 10_000, width=128, stages=1, blocks=1),
    _Size(1000, 0, width=128, stages=1, blocks=2),
)


def choose_backbone(plan: Plan) -> None:
    if plan.named("backbone").keys() & {"stages", "blocks"}:
        plan.choose(
            "it has the options given", backbone={"name": plan.named("backbone").get("name", "residual")}
        )
    elif "name" not in plan.named("backbone"):
        fits = (
            plan.named("model").get("method") in _ON_RESIDUAL
            and min(plan.config.network_images.size) >= _SMALLEST_SIDE
        )
        plan.choose(
            "the one tuned for this method and size", backbone={"name": "residual" if fits else "small"}
        )
    choose_for_library(plan)


def choose_network_size(plan: Plan) -> None:
    config = plan.config
    stem = max(0, round(math.log2(math.sqrt(math.prod(config.network_images.size)) / _USUAL_SIDE)))
    if config.backbone["name"] == "small":
        plan.choose("for this device and size", backbone={"width": 64 if plan.on_gpu else 32, "stem": stem})
    elif config.backbone["name"] == "residual":
        _choose_residual(plan, stem)
    plan.choose("an eighth of the side", preprocessing={"padding": min(plan.config.network_images.size) // 8})


def _choose_residual(plan: Plan, stem: int) -> None:
    config, effort = plan.config, _effort(plan)
    finer = stem > 0 and effort >= _FINER_EFFORT
    effort /= _FINER_COST if finer else 1
    table = _WIDER_SIZES if crops_freely(config) else _SIZES
    size = max(
        each for each in table if effort >= each.least_effort and len(plan.listing) >= each.least_images
    )
    # More stages start from a finer map by themselves.
    stem -= finer and size.stages == 1
    sizes = {"width": size.width, "stages": size.stages, "blocks": size.blocks, "stem": stem}
    plan.choose(f"for this machine, the time given and {len(plan.listing):,} images", backbone=sizes)
    tuned: Table = {"training": {"bias_rate": 8.0}, "model": {}}
    method, side = method_of(config), min(config.preprocessing.get("crop") or config.network_images.size)
    shrinks = crops_freely(config) or (method.compares_images and takes(method, "view_scale"))
    if shrinks and size.stages == 1 and side >= _USUAL_SIDE:
        tuned["model"]["view_scale"] = 0.75
    # These won on upright photographs. They have not been tried with no "up", or under a head.
    if config.upright and not config.head and size.stages == 1:
        tuned["backbone"] = {"fixed_whitening": True}
        tuned["model"] |= {"head_pool": 2} if takes(method, "head_pool") else {}
    plan.choose("these won on this network", **tuned)


def _effort(plan: Plan) -> float:
    """It is reckoned and not timed, so that a busy machine gets the same network as a quiet one."""
    training = plan.config.training
    # Steps and epochs say nothing of the time at hand, and must not cost more for being many.
    minutes = training.minutes or (10 if plan.on_gpu else 0)
    cores = _CORES_IN_A_GPU if plan.on_gpu else torch.get_num_threads()
    gain = _BFLOAT16_GAIN if training.precision == "bfloat16" and not plan.on_gpu else 1
    return minutes * cores * gain * processes.count()
