"""Whether the labels lie in finer detail than a pretrained network is usually fed."""

import math
from dataclasses import replace

import msgspec
import torch
from torch import Tensor

from ..._support import messages
from ...config.build import NoWeights
from ...config.schema import Config
from ...features.pretrained import PretrainedFeatures
from ...features.space import standardiser
from ...heads.leave_one_out import clearly_better, left_out_right
from ..job import Job
from ..new_job import pretrained_for
from . import Plan
from .images import size_within
from .pretrained import feeding

_LABELS, _OF_A_CLASS = 64, 32
# Each side is tried while the labels' accuracy is less than this much of the way from chance to all.
_FINER = ((336, 0.85), (504, 0.6))


def choose_resolution(plan: Plan, job: Job) -> Job:
    """`job`, with larger images if a few of its labels are clearly easier to tell apart in those."""
    network, known = job.networks.pretrained, job.pool.annotations.balanced(_LABELS, _OF_A_CLASS)
    labels, own_side = job.pool.labels[known], math.sqrt(plan.typical.height * plan.typical.width)
    fed = math.sqrt(math.prod(network.settings.size or ())) if network else 0
    sides = [(side, enough) for side, enough in _FINER if own_side >= 0.9 * side > fed]
    if not (network and plan.size_is_open and sides and len(labels.unique()) > 1):
        return job
    listing = job.inputs.catalog.train
    some = listing.subset(torch.isin(torch.tensor(listing.rows), torch.tensor(job.pool.images.rows[known])))
    labels = some.labels  # In the folder's order, as the answers are.

    def right(network: PretrainedFeatures, config: Config) -> Tensor:
        examples = job.inputs.load(some, config.images.format())
        vectors = network.to(job.device).of(examples.images)
        return left_out_right(standardiser(vectors)(vectors), examples.labels)

    best, chance = right(network, job.config), 1 / len(labels.unique())
    for side, enough in sides:
        if (before := _recall(best, labels)) >= chance + enough * (1 - chance):
            break
        config = _at(plan, side)
        try:
            finer = pretrained_for(config)
        except NoWeights as error:  # A parent run has them at its own size only.
            messages.warn(f"{error}\nGoing on without trying a finer resolution")
            break
        if finer and clearly_better(found := right(finer, config), best):
            best, network = found, finer
            plan.overrule(
                f"{_recall(found, labels):.0%} of {len(labels)} labels come out right at this size, "
                f"and {before:.0%} at a smaller one",
                images={"size": config.images.size},
                pretrained={"size": finer.settings.size},
            )
    if network is job.networks.pretrained:
        return job
    networks = replace(job.networks, config=plan.config, pretrained=network)
    return replace(job, networks=networks, examples=job.read_as(plan.config.images))


def _recall(right: Tensor, labels: Tensor) -> float:
    """Averaged over the classes, since defects are often the fewer labels."""
    return float((labels.bincount(right.float()) / labels.bincount()).nanmean())


def _at(plan: Plan, side: int) -> Config:
    config, size, change = plan.config, size_within(plan.typical, side), msgspec.structs.replace
    assert config.pretrained is not None
    fed = feeding(change(config.pretrained, size=None), size, side)["size"]
    return change(
        config, images=change(config.images, size=size), pretrained=change(config.pretrained, size=fed)
    )
