"""Gathering a job: from the seed, a download, a parent run or a teacher; or from a run's own files."""

from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._support import messages
from .._support.errors import InputError
from .._support.messages import option
from ..config.build import build_pretrained, method_of, pretrained_weights
from ..config.schema import Config
from ..config.tables import same
from ..features.networks import Networks
from ..features.pretrained import PretrainedFeatures, recipes
from ..features.space import LinearMap, principal_axes, scrambled
from ..images import Images
from ..inputs.annotations import Examples
from ..inputs.inputs import Inputs
from ..inputs.splits import Split, hold_out, split_examples
from ..models import Classifier
from ..models.student import TAUGHT_FEATURES
from ..runs.folder import ANSWERS
from ..runs.networks import pretrained_network
from ..runs.record import INHERITED, TAUGHT, StoredSplit
from .job import Job
from .open_run import OpenRun

if TYPE_CHECKING:
    from .image_task import ImageTask

_TEACHING_IMAGES = 6000


def new_job(
    task: "ImageTask",
    config: Config,
    inputs: Inputs,
    device: torch.device,
    parent: OpenRun | None = None,
    teacher: OpenRun | None = None,
) -> Job:
    """With any pretrained network. `with_own_network` adds the run's own, once its settings are known."""
    pretrained = pretrained_for(config, parent)  # First, since the download may fail.
    if pretrained:
        size = "x".join(map(str, pretrained.settings.size or ()))
        bands = (
            "" if pretrained.recipe.passes == 1 else f", in {pretrained.recipe.passes} passes over the bands"
        )
        messages.note(f"frozen features from {pretrained.settings.name}, on {size} images{bands}")
    examples = inputs.train(config.images.format())
    # What a parent's network or a teacher has learned from labels is in the new weights too.
    theirs, taught = (run.folder.split() if run else StoredSplit() for run in (parent, teacher))
    learned = theirs.learned_by_network(parent.config) if parent else {}
    inherited = {INHERITED + name: digest for name, digest in learned.items()}
    inherited |= {TAUGHT + name: digest for name, digest in taught.labeled.items()}
    held_out = taught.held_out or (_cross_validated(teacher, examples, device) if teacher else {})
    split = _split(task, config, inputs, examples, StoredSplit(inherited, held_out))
    known = examples.subset(split.labeled if task.learns(config, examples.annotations) else [])
    their_groups = theirs.groups_of_network(parent.config) if parent else ()
    stored = StoredSplit(
        _digests(known.images) | inherited,
        _digests(examples.images.subset(split.held_out)),
        tuple(examples.images.subset(split.monitor).names),
        tuple(sorted({*their_groups, *taught.groups, *known.annotations.present_groups()})),
        their_groups,
    )
    takes_classes = teacher is not None and issubclass(method_of(config), Classifier)
    classes = teacher.folder.record.classes if teacher and takes_classes else examples.classes
    networks = Networks(config, pretrained=pretrained)
    answers = _answers(teacher, inputs, len(examples), split, device, takes_classes) if teacher else None
    return Job(task, inputs, classes, examples, split, stored, networks.to(device), device, answers)


def with_own_network(job: Job, config: Config, parent: OpenRun | None) -> Job:
    own = _own(config, job.classes, parent if parent and parent.config.has_network else None)
    return replace(
        job, networks=replace(own, config=config, pretrained=job.networks.pretrained).to(job.device)
    )


def stored_job(run: OpenRun, inputs: Inputs, device: torch.device, own: Networks) -> Job:
    """Around `own`. Once its split is stored, a run has its teacher's answers and its frozen network."""
    folder, examples = run.folder, inputs.train(run.config.images.format())
    split = _split(run.task, run.config, inputs, examples, stored := folder.split())
    if run.config.labels.group_copies and not _is_student(run.config):
        split = _as_stored(examples, split, stored)
    answers = folder.tensors(ANSWERS)["answers"] if _is_student(run.config) else None
    networks = replace(own, pretrained=pretrained_network(folder)).to(device)
    return Job(run.task, inputs, folder.record.classes, examples, split, stored, networks, device, answers)


def _split(
    task: "ImageTask", config: Config, inputs: Inputs, examples: Examples, before: StoredSplit
) -> Split:
    settings = msgspec.structs.asdict(config.labels)
    if not task.learns(config, examples.annotations) or inputs.catalog.scored():
        settings["held_out"] = 0
    split = split_examples(examples, config.seed, learned=before.inherited().values(), **settings)
    if not (before.held_out and _is_student(config)):
        return split
    # A student is scored on what its teacher held out.
    if (held_out := examples.images.among(before.held_out.values())).all():
        raise InputError(
            f"the teacher held out every image of {inputs.title}, so there is none to learn from"
        )
    return split.holding_out(held_out)


def _as_stored(examples: Examples, split: Split, stored: StoredSplit) -> Split:
    """What counts as a near-copy may change between releases, and a run's split must not."""
    labeled, monitor, held_out = (
        torch.tensor([name in names for name in examples.images.names])
        for names in (stored.labeled, set(stored.monitor), stored.held_out)
    )
    if not labeled.any():  # A run that learns no label has only a bank for its monitor.
        labeled = labeled.index_fill(0, split.labeled, True) & ~monitor
    annotations = examples.annotations
    unseen = held_out | annotations.in_groups(annotations.subset(held_out).present_groups())
    return Split(*(rows.nonzero().squeeze(1) for rows in (~unseen, labeled, monitor, held_out)))


def _cross_validated(teacher: OpenRun, examples: Examples, device: torch.device) -> dict[str, str]:
    """What a student holds out if its teacher held none: up to a fifth of the images, in whole groups."""
    rows = examples.annotations.rows
    rows = rows[examples.images.subset(rows).among(teacher.predictor(device).left_out())]
    share = len(examples) / 5 / max(1, len(rows))
    if share < 1:
        rows = hold_out(examples.with_copies_grouped(), rows, share, stable=True)[1]
    return _digests(examples.images.subset(rows))


def _is_student(config: Config) -> bool:
    return not config.frozen and method_of(config).uses_teacher


def _digests(images: Images) -> dict[str, str]:
    return dict(zip(images.names, images.digests(), strict=True))


def _own(config: Config, classes: tuple[str, ...], parent: OpenRun | None) -> Networks:
    def shapes(module: nn.Module) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in module.state_dict().items()}

    if parent is None:
        return (
            Networks(config) if config.frozen else Networks.build(config, classes, pretrained_weights(config))
        )
    if config.frozen:
        return parent.own()
    if config.upright and not parent.config.upright:
        messages.warn(f"{parent.path} was trained with {option('upright', False)}, and this run is not")
    trained, same_transform = parent.own().own, same(config.transform, parent.config.transform)
    assert trained is not None
    networks, taken = Networks.build(config, classes, trained.backbone.state_dict()), ["encoder.backbone"]
    assert networks.own is not None
    theirs = trained.reusable_parts(same_transform)
    for name, ours in networks.own.reusable_parts(same_transform).items():
        if name in theirs and shapes(ours) == shapes(theirs[name]):
            ours.load_state_dict(theirs[name].state_dict())
            taken.append(name)
    messages.note(f"starting from {parent.path}: {', '.join(taken)}")
    return networks


def pretrained_for(config: Config, parent: OpenRun | None = None) -> PretrainedFeatures | None:
    ours, theirs = config.pretrained, parent.config.pretrained if parent else None
    if ours is None:
        if parent and theirs:
            messages.warn(f"{parent.path} has a frozen pretrained network, and this run has not")
        return None
    if parent and theirs and msgspec.structs.replace(theirs, bfloat16=ours.bfloat16, int8=ours.int8) == ours:
        kept = parent.pretrained()
        assert kept is not None
        return PretrainedFeatures(kept.backbone, config, kept.recipe)
    if ours.weights is None:
        messages.note(f"fetching the weights of {ours.name}, which are downloaded only the first time")
    backbone = build_pretrained(config, fetch=True)
    return PretrainedFeatures(backbone, config, next(recipes(backbone, ours, config.images.channels)))


def _answers(
    teacher: OpenRun, inputs: Inputs, count: int, split: Split, device: torch.device, with_head: bool
) -> Tensor:
    """For each of the `count` training images, its features' leading components, then the head's answer."""
    predictor, images = teacher.predictor(device), inputs.train(teacher.config.images.format()).images
    if len(images) != count:
        raise InputError(
            f"{option('teacher', teacher.path)} can read {len(images):,} of the {count:,} images"
        )
    messages.note(f"asking {teacher.path} about {len(images):,} images")
    space = predictor.space_for(images)
    some = space.of(images.subset(scrambled(torch.arange(count), _TEACHING_IMAGES)))
    axes = principal_axes(some - some.mean(0), 2 * TAUGHT_FEATURES)[1].T[:TAUGHT_FEATURES]
    axes = F.pad(axes, (0, 0, 0, TAUGHT_FEATURES - len(axes)))
    project = LinearMap(axes, -axes @ some.mean(0)).to(device)
    components = space.of(images, lambda pixels: project(space.compute(pixels)))
    if not with_head:
        return components
    answers = torch.cat(list(predictor.answers(images)))
    if len(split.held_out):
        answers[split.held_out] = torch.cat(list(predictor.unseen_answers(images.subset(split.held_out))))
    return torch.cat([components, answers], 1)
