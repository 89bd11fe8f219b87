"""The plan's choices, in the order in which they are made."""

from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from ..._support import messages, processes
from ..._support.devices import bfloat16_is_faster
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.build import BACKBONES, METHODS, STUDENTS, method_of, trains_on_labels
from ...config.schema import Symmetry
from ...config.tables import Table, leaves, merge, read_preset, same
from ...inputs.inputs import Inputs
from ...training import PRESETS
from ...training.rehearsal import count_steps, rehearse
from ..job import Job
from ..open_run import OpenRun
from . import Plan
from .images import choose_background, choose_range, choose_shape, inheritable
from .library import choose_backbone_rate
from .network import choose_backbone, choose_network_size
from .pretrained import choose_feeding
from .views import choose_views, follow_symmetry

if TYPE_CHECKING:
    from ..image_task import ImageTask

_NOT_INHERITED = {
    *("labels", "symmetry", "seed", "calibrate", "pool_head", "tensorboard", "description", "unconfirmed")
}
_BATCHES_AN_EPOCH = 64


def choose_inputs(
    plan: Plan,
    task: "ImageTask",
    inputs: Inputs,
    parent: OpenRun | None = None,
    teacher: OpenRun | None = None,
) -> None:
    """How images are read, and which labels are learned. A survey of the images decides it."""
    size_is_given, frozen = "size" in plan.named("images"), plan.named("head").get("frozen")
    if source := teacher or parent:
        plan.given = merge({"symmetry": _symmetry_of(source, every_key=source is teacher)}, plan.given)
    if frozen and parent:  # Its networks stay as they are, and are fed as they were.
        theirs = msgspec.to_builtins(parent.config)
        kept = {key: theirs[key] for key in theirs if key not in _NOT_INHERITED}
        plan.given = merge(kept, {"find_symmetry": True}, plan.given)
        chosen = {key for choice in parent.folder.record.plan for key in choice.settings}
        if not parent.config.has_network and {"images.size", "pretrained.size"} <= chosen:
            plan.size_is_open = True  # New labels may lie in finer detail.
            for table in ("images", "pretrained"):
                plan.record("as in the parent run", table, "size")
    elif frozen:
        choose_frozen_reading(plan)
    else:
        if parent and parent.config.has_network:
            _inherit(plan, parent)
        if teacher:  # The student reads the same channels in the same units.
            images = inheritable(teacher.config.images, plan.typical)
            del images["size"]
            plan.given = merge({"images": images}, plan.given)
        choose_shape(plan)
        _choose_pace(plan)
        choose_backbone(plan)
        choose_range(plan)
    choose_background(plan)
    if plan.config.head or plan.config.pretrained:
        choose_feeding(plan, inputs, size_is_given)
    if task.cross_validates and plan.config.head and not trains_on_labels(plan.config):
        plan.choose("cross-validation scores a head, so it learns every label", labels={"held_out": 0.0})


def choose_frozen_reading(plan: Plan) -> None:
    # It takes no step, but every run's settings have these tables.
    plan.given = merge(read_preset("quick", PRESETS), {"description": "", "model": {}}, plan.given)
    choose_shape(plan)
    choose_range(plan)


def choose_training(plan: Plan, task: "ImageTask", *, from_frozen: bool = False) -> None:
    """The run's own network and its views, once the symmetry is known."""
    if from_frozen:
        _choose_pace(plan)
        choose_backbone(plan)
    follow_symmetry(plan)
    choose_network_size(plan)
    choose_views(plan)
    task.choose(plan)
    plan.spell_out()
    choose_backbone_rate(plan)


def choose_batches_and_steps(plan: Plan, job: Job) -> None:
    """What only the split and the network itself can decide. `job` gets the final settings."""
    _choose_batches(plan, len(job.split.seen))
    job.networks = replace(job.networks, config=(config := plan.config))
    rehearse(
        job.network,
        job.feed,
        config.training,
        f"{config.model['method']} on the backbone {config.backbone['name']}",
    )
    job.task.adapt(plan, job)
    counted = count_steps(job.network, job.feed, config.training)
    length = {"steps": counted.steps, "epochs": counted.epochs, "minutes": counted.minutes}
    limits = (f"{length[unit]:g} {unit}" for unit in ("epochs", "minutes") if length[unit])
    plan.overrule(f"as many as fit in {' and in '.join(limits)}", training=length)
    job.networks = replace(job.networks, config=plan.config)


def _symmetry_of(run: OpenRun, every_key: bool) -> Table:
    """What its caller said. What its plan found is found again, since more labels may show more."""
    theirs, usual = msgspec.to_builtins(run.config.symmetry), msgspec.to_builtins(Symmetry())
    found = {key for choice in run.folder.record.plan for key in choice.settings}
    return {
        key: value
        for key, value in theirs.items()
        if every_key or (f"symmetry.{key}" not in found and (run.config.find_symmetry or value != usual[key]))
    }


def _inherit(plan: Plan, parent: OpenRun) -> None:
    """A parent's weights are of use only in its own network, fed its own kind of input."""
    theirs, ours = msgspec.to_builtins(parent.config), plan.named("model")
    fixed = {
        "backbone": theirs["backbone"],
        "images": {"channels": theirs["images"]["channels"]},
        "preprocessing": {key: theirs["preprocessing"][key] for key in ("mean", "std")},
    }
    inherited = {key: theirs[key] for key in fixed} | {
        "images": inheritable(parent.config.network_images, plan.typical)
    }
    if all(
        ours.get(key, theirs["model"].get(key)) == theirs["model"].get(key) for key in ("method", "decoding")
    ):
        inherited["model"] = {key: value for key, value in theirs["model"].items() if key != "class_shares"}
    plan.given = merge(inherited, plan.given)
    for (table, key), value in leaves(fixed).items():
        if not same(plan.named(table).get(key), value):
            raise InputError(
                f"{option('start_from', parent.path)} has {table}.{key} = {value}, which cannot be changed"
            )


def _choose_pace(plan: Plan) -> None:
    if plan.on_gpu:
        # Under a limit in epochs, a large batch would leave a small set few steps.
        batch = next((size for size in (256, 128) if len(plan.listing) >= _BATCHES_AN_EPOCH * size), 64)
        batches = {"batch_size": batch, "labeled_batch_size": batch // 4}
        plan.choose(
            f"the largest, up to 256, that leaves an epoch {_BATCHES_AN_EPOCH} steps", training=batches
        )
    elif plan.config.training.minutes is not None:
        # Other runs repeat bit for bit.
        plan.choose("a length in minutes depends on the machine's load anyway", training={"give_way": True})
    # Other code may not run under autocast, or may be slower there.
    is_ours = plan.named("model").get("method") in (*METHODS, *STUDENTS)
    is_ours = is_ours and plan.named("backbone").get("name", "small") in tuple(BACKBONES)
    if bfloat16_is_faster(plan.device) and (plan.on_gpu or is_ours):
        plan.choose("this machine has instructions for it", training={"precision": "bfloat16"})


def _choose_batches(plan: Plan, image_count: int) -> None:
    method, training = method_of(plan.config), plan.config.training
    parts = processes.count() * training.accumulate
    if method.compares_images and 2 * parts <= image_count < training.batch_size:
        plan.overrule(
            "a larger batch would repeat some images", training={"batch_size": image_count // parts * parts}
        )
    for key in ("batch_size", "labeled_batch_size")[: method.uses_unlabeled + method.uses_labels]:
        if (size := getattr(plan.config.training, key)) % processes.count():
            shared, reason = size + -size % parts, f"for {processes.count()} processes to share"
            plan.overrule(reason, training={key: shared})
            messages.warn(f"training.{key} is {shared} and not {size}, {reason}")
