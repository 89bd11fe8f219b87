"""The plan's choices, in the order in which they are made."""

from dataclasses import replace

import msgspec

from ..._support import messages, processes
from ..._support.devices import bfloat16_is_faster
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.build import BACKBONES, METHODS, STUDENTS, method_of
from ...config.tables import leaves, merge, read_preset, same
from ...training import PRESETS
from ...training.rehearsal import count_steps, rehearse
from ..base import Task
from ..job import Job
from ..open_run import OpenRun
from . import Plan
from .images import choose_range, choose_shape, inheritable
from .library import choose_backbone_rate
from .network import choose_network
from .pretrained import choose_feeding
from .views import choose_views

_NOT_INHERITED = ("labels", "seed", "calibrate", "pool_head", "tensorboard", "description", "unconfirmed")
_BATCHES_AN_EPOCH = 64


def choose_settings(
    plan: Plan, task: Task, parent: OpenRun | None = None, teacher: OpenRun | None = None
) -> None:
    """All that a survey of the images decides."""
    size_is_given, frozen = "size" in plan.named("images"), plan.named("head").get("frozen")
    if frozen and parent:  # Its networks stay as they are, and are fed as they were.
        theirs = msgspec.to_builtins(parent.config)
        plan.given = merge({key: theirs[key] for key in theirs if key not in _NOT_INHERITED}, plan.given)
    elif frozen:  # It takes no step, but every run's settings have these two tables.
        plan.given = merge({"model": {}, "training": read_preset("quick", PRESETS)["training"]}, plan.given)
        choose_shape(plan)
        choose_range(plan)
    else:
        if parent:
            _inherit(plan, parent)
        if teacher:
            # The student reads the same channels in the same units, and agrees on mirror images.
            images = inheritable(teacher.config.images, plan.typical)
            del images["size"]
            flip = teacher.config.preprocessing.get("flip", True)
            plan.given = merge({"images": images, "preprocessing": {"flip": flip}}, plan.given)
        choose_shape(plan)
        _choose_pace(plan)
        choose_network(plan)
        choose_range(plan)
        choose_views(plan)
        task.choose(plan)
        plan.spell_out()
        choose_backbone_rate(plan)
    if plan.config.head or plan.config.pretrained:
        choose_feeding(plan, size_is_given)


def choose_batches_and_steps(plan: Plan, job: Job) -> None:
    """What only the split and the network itself can decide. `job` gets the final settings."""
    if job.config.frozen:
        return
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


def _inherit(plan: Plan, parent: OpenRun) -> None:
    """A parent's weights are of use only in its own network, fed its own kind of input."""
    if not parent.config.has_network:
        raise InputError(f"{parent.path} has no network of its own to train on; add {option('frozen', True)}")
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
