"""From what a caller gave to a job with its final settings: the plan's choices, in their order."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import torch

from ..._support import extras, messages, processes
from ..._support.devices import bfloat16_is_faster
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.build import NoWeights
from ...config.schema import SegmentSettings, Symmetry
from ...config.tables import Table, merge
from ...features.canvas import Canvas, Scaling
from ...features.dense import DenseFeatures
from ...images.windows import NOT_MARKED
from ...inputs.inputs import Inputs
from ...inputs.listing import Listing
from ...inputs.masks import Legend, Marks
from ...models.backbones import external_names
from ...models.unet import CELL
from ...training.rehearsal import seconds_per_step
from ..plan import Plan
from ..plan.images import choose_background, choose_range, choose_shape, inheritable
from ..plan.request import DEFAULT_NETWORK, Request
from . import evidence
from .crops import CropFeed, Crops
from .job import ROUNDS, Job, build_dense, build_network, is_student, open_marked
from .patches import read_patch
from .rounds import is_tested
from .run import MaskRun
from .segmenter import settings_of

_SETTINGS = {
    "task",
    "seed",
    "description",
    "tensorboard",
    "images",
    "segment",
    "symmetry",
    "training",
    "pretrained",
}
_RATE, _CROP = 1e-2, 64
# With pretrained features, without them, and for a student.
_STEPS = {"pretrained": 800, "alone": 1200, "student": 4000}
_ON_A_GPU = 4  # Times the pixels, which must fit a card of 8 GB twice. The batch grows by twice that.
_STUDENT_PIXELS = 12_000_000  # With no marks. They are all that it has.


def planned(inputs: Inputs, request: Request[MaskRun], device: torch.device) -> tuple[Job, Plan, Legend]:
    marks, teacher = inputs.catalog.train.annotations, request.teacher
    assert isinstance(marks, Marks)
    if marks.legend is None or not (len(marks.rows) or teacher):
        raise InputError(
            f"no training image of {inputs.title} has a mask: give some with {option('masks', ...)}"
        )
    plan = new_plan(_given(request), inputs.catalog.train, device)
    if teacher:
        _inherit(plan, teacher)
    choose_reading(plan)
    scenes = open_marked(inputs, plan.listing, plan.config.images.format())
    if teacher:
        job = Job(plan.config, marks.legend.classes, scenes, teacher.segmenter(device).dense, device)
    else:
        dense = choose_pretrained(plan, may_do_without=request.leaves_the_download_open)
        job = _choose_by_marks(
            plan, Job(plan.config, marks.legend.classes, scenes, dense, device), marks.legend
        )
    if (left := len(job.counts) - len(job.marked_tiles)) > 0:
        plan.record(
            f"{left:,} of the {len(job.counts):,} tiles with marks are past it", "segment", "marked_pixels"
        )
    if not (teacher or plan.config.frozen or any(map(is_tested, job.marked))):
        frozen = default_settings(frozen=True)
        plan.given |= {key: frozen[key] for key in ("model", "backbone", "head")}
        plan.record(
            "no network is trained, since too few marks could be held out to test one", "head", "frozen"
        )
    if not plan.config.frozen:
        _choose_length(plan, job)
    job.config = plan.config
    messages.note("\n  ".join(["chosen for you:", *map(str, plan.choices())]))
    return job, plan, marks.legend


def new_plan(given: Table, listing: Listing, device: torch.device) -> Plan:
    plan = Plan(given, listing, device)
    if not plan.named("training").keys() & {"steps", "epochs", "minutes"}:
        method = given["model"].get("method")
        kind = "student" if method == "student" else "pretrained" if given.get("pretrained") else "alone"
        if method:
            plan.choose("after which it gains little", training={"steps": _STEPS[kind]})
        else:
            plan.given = merge(given, {"training": {"steps": 1}})  # Every run's settings have a length.
    return plan


def default_settings(*, frozen: bool, student: bool = False) -> Table:
    # The rate falls to nothing before the held-out marks are scored, and rises again to learn them.
    phases = [(0, _RATE / 20, _RATE), (0.04, _RATE, 0 if student else _RATE / 20)]
    phases += [] if student else [(ROUNDS[-1], _RATE / 20, _RATE / 2), (ROUNDS[-1] + 0.03, _RATE / 2, 0)]
    schedule = {"phases": [dict(zip(("start", "rate", "end_rate"), each, strict=True)) for each in phases]}
    return {
        "model": {} if frozen else {"method": "student" if student else "self-training"},
        "backbone": {} if frozen else {"name": "u-net"},
        "head": {"frozen": True} if frozen else None,
        "images": {"size": (_CROP, _CROP)},
        "segment": {},
        "training": {"schedule": schedule, "optimizer": "muon", "weight_decay": 0.05},
    }


def choose_reading(plan: Plan) -> None:
    choose_shape(plan)
    choose_range(plan)
    choose_background(plan)
    if plan.config.tensorboard:
        extras.require("tensorboard", "logging to TensorBoard")
    if any(side % CELL or side < 2 * CELL for side in plan.config.images.size):
        raise InputError(
            f"for masks {option('size')} is that of the crops: a multiple of {CELL}, from {2 * CELL}"
        )
    times = (_ON_A_GPU if plan.on_gpu else 1) * min(1, 8 / plan.config.images.channels)
    usual = SegmentSettings(unmarked_pixels=_STUDENT_PIXELS) if is_student(plan.config) else SegmentSettings()
    if times != 1 or is_student(plan.config):
        limits = {key: round(times * getattr(usual, key)) for key in ("marked_pixels", "unmarked_pixels")}
        plan.choose("for this device and so many channels", segment=limits)


def choose_pretrained(plan: Plan, *, may_do_without: bool) -> DenseFeatures | None:
    if (network := plan.config.pretrained) is None:
        return None
    if traits := network.name.startswith("timm:") and external_names.traits(network.name):
        fed = {"size": (min(448, traits.side),) * 2, "mean": traits.mean, "std": traits.std}
        plan.given = merge({"pretrained": fed}, plan.given)
    if network.weights is None:
        messages.note(f"fetching the weights of {network.name}, which are downloaded only the first time")
    try:
        dense = build_dense(plan.config, fetch=True)
    except NoWeights as error:
        if not may_do_without:
            raise
        messages.warn(f"{error}\nGoing on without them, which is less accurate")
        plan.overrule("its weights could not be downloaded", pretrained=None)
        return None
    return dense and dense.to(plan.device)


def choose_scaling(plan: Plan, canvases: list[Canvas]) -> Scaling | None:
    """The common one. It returns that by each image's own contrast, if they look as if they need it."""
    common, own = evidence.measure_scaling(canvases)
    if settings_of(plan.config).own_contrast:
        common = own or replace(common, std=tuple(each / 8 for each in common.std))
    plan.choose("measured on the images", preprocessing={"mean": common.mean, "std": common.std})
    return None if "own_contrast" in plan.named("segment") else own


def use_own_contrast(plan: Plan, own: Scaling) -> None:
    reason = "things lie on a plain ground, at very different exposures"
    plan.choose(reason, segment={"own_contrast": True}, preprocessing={"std": own.std})


def _given(request: Request[MaskRun]) -> Table:
    said = merge({}, *request.options)
    refused: Table = {"method": request.method, "preset": request.preset, "start_from": request.parent}
    refused |= {key: said.get(key) for key in ("backbone", "transform")} | {
        "labels_per_class": said.get("labels")
    }
    if request.teacher:
        refused |= {"pretrained": request.pretrained or said.get("pretrained"), "frozen": request.frozen}
    for keyword in filter(refused.get, refused):
        again = ". Train again on all the masks: the features are cached" if keyword == "start_from" else ""
        raise InputError(f"{option(keyword)} does not apply to this run of masks{again}")
    for key in sorted(said.keys() - _SETTINGS | said.keys() & ({"training"} if request.frozen else set())):
        raise InputError(f"no setting of [{key}] applies to this run of masks")
    given = default_settings(frozen=request.frozen, student=bool(request.teacher)) | {"task": request.task}
    if request.pretrained is not False and not request.teacher:
        given["pretrained"] = {"name": DEFAULT_NETWORK}
    if request.upright is not None:
        given["symmetry"] = {"upright": request.upright}
    return merge(given, said)


def _inherit(plan: Plan, teacher: MaskRun) -> None:
    """A student sees what its teacher sees."""
    theirs, images = msgspec.to_builtins(teacher.config), inheritable(teacher.config.images, plan.typical)
    fixed = {key: theirs["segment"][key] for key in ("learned", "shrink", "own_contrast")}
    if clash := fixed.keys() & plan.named("segment").keys() or plan.named("images").keys() - {"size"}:
        raise InputError(f"a student reads images as its teacher does, so {min(clash)} cannot be set")
    if plan.typical.deep != bool(teacher.config.images.dtype):
        raise InputError(
            f"{teacher.path} reads {teacher.config.images.dtype or '8-bit'} images, and these are not"
        )
    fixed["outlines"] = teacher.has_outlines()
    inherited = {key: theirs[key] for key in ("symmetry", "preprocessing")}
    plan.given = merge(inherited | {"images": images, "segment": fixed}, plan.given)


def _choose_by_marks(plan: Plan, job: Job, legend: Legend) -> Job:
    channels = plan.config.images.channels
    own = choose_scaling(
        plan, [Canvas(scene, 1, Scaling((0.0,) * channels, (1.0,) * channels)) for scene in job.scenes]
    )
    job = job.with_config(plan.config)
    learned = _choose_classes(plan, job, legend)
    if own and not processes.from_first(evidence.brightness_matters(job.counts, job.masks, learned, own)):
        use_own_contrast(plan, own)
        job = job.with_config(plan.config)
    if "shrink" not in plan.named("segment"):
        found = evidence.find_shrink(
            job.counts, job.masks, learned, job.dense, settings_of(plan.config).strokes
        )
        shrink, reason = processes.from_first(found)
        plan.choose(reason, segment={"shrink": shrink})
        job = job.with_config(plan.config) if shrink > 1 else job
    if plan.named("symmetry").keys() != set(Symmetry.__struct_fields__):
        crops = evidence.marked_crops(job.counts, job.masks, learned)
        symmetry = processes.from_first(evidence.find_symmetry(crops, job.masks, learned, job.dense))
        plan.choose("by whether changed crops teach the same classes", symmetry=symmetry)
    job.config = plan.config
    fit_features(job)
    return job


def fit_features(job: Job) -> None:
    if job.dense:
        settings = settings_of(job.config)
        crops = evidence.marked_crops(job.counts, job.masks, settings.learned)
        evidence.fit_features(
            job.dense, list(job.canvases), crops, job.config.symmetry if settings.warp else None
        )
        job.dense.use(processes.from_first(job.dense.projection.cpu()))


def _choose_classes(plan: Plan, job: Job, legend: Legend) -> tuple[int, ...]:
    totals = sum(job.counts.values(), np.zeros(NOT_MARKED, np.int64))
    shares = (f"{legend.classes[number]} ({totals[number]:,})" for number in legend.used)
    messages.note(f"marked pixels: {', '.join(shares)}")
    learned = tuple(number for number in legend.used if totals[number])
    if len(learned) < 2:
        raise InputError("marks of at least two classes are needed, such as the things and their background")
    if missing := [legend.classes[number] for number in legend.used if number not in learned]:
        messages.warn(f"no mask has {' or '.join(missing)}, so no pixel will get that class")
    plan.given = merge(plan.given, {"segment": {"learned": learned}})

    patches = [read_patch(tile, job.masks[tile.canvas], learned) for tile in job.marked_tiles[:16]]
    marked = sum(int((patch.marks[0] != NOT_MARKED).sum()) for patch in patches)
    if 2 * marked < sum(int(patch.has_data.sum()) for patch in patches):
        plan.choose("most pixels of the painted tiles have no mark", segment={"strokes": True})
    elif not plan.config.frozen and any(mask.has_objects for mask in job.masks.values()):
        plan.choose("the masks tell objects apart", segment={"outlines": True})
    return learned


def _choose_length(plan: Plan, job: Job) -> None:
    parts = processes.count() * plan.config.training.accumulate
    batch = math.ceil(8 * (2 * _ON_A_GPU if plan.on_gpu else 1) / parts) * parts
    plan.choose("for this device", training={"batch_size": batch, "labeled_batch_size": batch})
    if bfloat16_is_faster(plan.device):
        plan.choose("this machine has instructions for it", training={"precision": "bfloat16"})
    config, limits = plan.config, list[int]()
    training = config.training
    if training.epochs is not None:
        pixels = sum(
            each.has_data.numel() for each in job.marked + (job.others if is_student(config) else [])
        )
        limits.append(
            math.ceil(training.epochs * pixels / math.prod(config.images.size) / training.labeled_batch_size)
        )
    if training.minutes is not None:
        patch = (job.marked or job.others)[0]
        patch = patch if config.pretrained else replace(patch, features=patch.features[:0])
        crops = Crops([patch], [torch.zeros_like(patch.marks)], config, job.device)
        feed, model = (
            CropFeed(config, job.device, lambda _: (crops, crops)),
            build_network(config).to(job.device),
        )
        seconds = 60 * training.minutes
        limits.append(max(1, round(seconds / seconds_per_step(model, feed, training, min(2, seconds / 10)))))
    if limits:
        steps = min([*limits, *filter(None, [training.steps])])
        plan.overrule(
            "as many as fit",
            training={"steps": steps, "epochs": training.epochs, "minutes": training.minutes},
        )
