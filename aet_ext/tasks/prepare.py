"""From what a caller gave to a job with its final settings: the plan's choices, in their order."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from .._support import extras, messages
from ..config.build import NoWeights
from ..config.tables import merge, read_preset
from ..inputs.inputs import Inputs
from ..inputs.masks import has_masks_beside
from ..inputs.other_tasks import refuse_other_tasks
from ..inputs.summary import say_classes
from ..training import PRESETS
from .job import Job
from .new_job import new_job, with_own_network
from .plan import Plan
from .plan.choose import choose_batches_and_steps, choose_inputs, choose_training
from .plan.images import choose_normalisation
from .plan.request import Request
from .plan.resolution import choose_resolution
from .plan.symmetry import choose_symmetry

if TYPE_CHECKING:
    from .image_task import ImageTask

# A network of our own cut DINOv2's 4.3% of mistakes on 6,000 blood cells to 3.2%. It needs many images.
_ENOUGH_IMAGES, _ENOUGH_ERROR = 2000, 0.04


def prepare(task: "ImageTask", inputs: Inputs, request: Request, device: torch.device) -> tuple[Job, Plan]:
    """A trial step has shown that the settings work."""
    refuse_other_tasks(inputs)
    if (
        inputs.given.labels is None
        and not inputs.catalog.classes
        and (masks := has_masks_beside(inputs.given))
    ):
        messages.note(f"to learn to draw masks like those in {masks}, add {messages.option('masks', masks)}")
    say_classes(inputs.catalog)
    try:
        job, plan = planned(task, inputs, request.routed(task, inputs), device)
    except NoWeights as error:
        if not request.leaves_the_download_open:
            raise
        messages.warn(f"{error}\nGoing on without them, which is less accurate")
        job, plan = planned(task, inputs, replace(request, pretrained=False).routed(task, inputs), device)
        plan.record("its weights could not be downloaded", "pretrained")
    messages.note("\n  ".join(["chosen for you:", *map(str, plan.choices())]))
    return job, plan


def planned(
    task: "ImageTask", inputs: Inputs, request: Request, device: torch.device, *, with_steps: bool = True
) -> tuple[Job, Plan]:
    """For a request that has been routed. `with_steps` tries a step, and settles their number."""
    given = request.settings(task, inputs) | {"task": request.task}
    plan = Plan(given, inputs.catalog.train, device)
    choose_inputs(plan, task, inputs, request.parent, request.teacher)
    if plan.config.tensorboard:
        extras.require("tensorboard", "logging to TensorBoard")
    job = choose_resolution(plan, new_job(task, plan.config, inputs, device, request.parent, request.teacher))
    choose_symmetry(plan, job)
    if request.frozen:
        job = with_own_network(job, plan.config, request.parent)
        if not (request.may_train and _is_worth_training(plan, job)):
            return job, plan
    choose_training(plan, task, from_frozen=request.frozen)
    choose_normalisation(plan, inputs)
    job = with_own_network(job, plan.config, request.parent)
    if with_steps:
        choose_batches_and_steps(plan, job)
    return job, plan


def _is_worth_training(plan: Plan, job: Job) -> bool:
    """If so, the plan stops being frozen. The evidence may take a first fit, which `job` keeps."""

    def stay(reason: str) -> bool:
        plan.record(f"no network is trained, since {reason}", "head", "frozen")
        return False

    if plan.config.symmetry.upright:
        return stay("the pretrained one knows upright pictures well")
    if len(job.split.seen) < _ENOUGH_IMAGES:
        return stay(f"it takes {_ENOUGH_IMAGES:,} images to add to the pretrained one")
    job.first = job.task.fit(job)
    error = job.task.estimated_error(job.first)
    if error is not None and error < _ENOUGH_ERROR:
        return stay(f"the pretrained one leaves only {error:.1%} to gain")
    method = read_preset(f"quick-{job.task.default_method(False)}", PRESETS)["model"]
    plan.given = merge(plan.given, {"model": method, "head": {"frozen": False}})
    left = "" if error is None else f", and the pretrained network leaves {error:.1%} to gain"
    plan.record(
        f'a network is trained, since {len(job.split.seen):,} images have no "up"{left}', "head", "frozen"
    )
    return True
