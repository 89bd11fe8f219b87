"""Finding out which turns, mirrors and colours keep an image's label.

The images show whether they have an "up" or a handedness: a probe then tells a turned one from a plain one.
The labels show whether a transformation makes one class into another, as a mirror does with arrows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...features import histograms
from ...features.base import device_of
from ...features.pretrained import PretrainedFeatures
from ...features.space import scrambled, standardiser
from ...heads.leave_one_out import clearly_better, left_out_right, left_out_scores
from ...heads.pool import solve_ridge
from ...images.copies import linked, near_copies
from ...inputs.annotations import Examples
from ..job import Job
from . import Plan
from .images import holds_measurements

_IMAGES, _NETWORK_IMAGES, _NETWORK_LABELS, _OF_A_CLASS = 2000, 48, 96, 6
# The shares of turns that are guessed right where there is an "up". By histograms, blood cells and satellite
# tiles get up to 0.36 and CIFAR-10 0.46. By DINOv2 they get 0.31 and 0.64.
_PERHAPS_UP, _UP_BY_HISTOGRAMS, _UP_BY_NETWORK = 0.36, 0.41, 0.47
# Digits get 0.87, and clothes, among which all shoes point one way, 0.67.
_HANDED = 0.78
_MOST_OF_A_CLASS, _FEWEST_MOVED = 0.75, 4
_FOLDS = 5


@dataclass(frozen=True)
class _Probe:
    """Some images' vectors as they are, after each of three turns, and mirrored."""

    turns: Tensor
    mirrored: Tensor
    labels: Tensor
    folds: Tensor

    @staticmethod
    def of(some: Examples, pixels: Tensor, encode: Callable[[Tensor], Tensor]) -> "_Probe":
        turns = torch.stack([encode(pixels.rot90(count, (2, 3))) for count in range(4)])
        # Shuffled, since the rows take the classes in turn. A copy in another fold would give its turn away.
        pictures = linked(len(some), *near_copies(some.images)[:2])
        folds = torch.randperm(len(some), generator=torch.Generator().manual_seed(0))[pictures] % _FOLDS
        return _Probe(turns, encode(pixels.flip(3)), some.labels, folds)

    def changed_class(self, views: Tensor) -> int | None:
        """A class whose views pass for another class, whose own views do likewise."""
        known = self.labels >= 0
        if len((labels := self.labels[known]).unique()) < 2:
            return None
        plain, viewed = (
            each.argmax(1) for each in left_out_scores(self.turns[0, known], labels, views[known])
        )
        becomes = {}
        for label in labels.unique().tolist():
            rows = labels == label
            other = int(viewed[rows].mode().values)
            moved = int(((plain[rows] == label) & (viewed[rows] == other)).sum())
            if other != label and moved >= max(2, _MOST_OF_A_CLASS * int(rows.sum())):
                becomes[label] = other, moved
        changed = {label: moved for label, (other, moved) in becomes.items() if other in becomes}
        return next(iter(changed)) if sum(changed.values()) >= _FEWEST_MOVED else None


def choose_symmetry(plan: Plan, job: Job) -> None:
    config, stated = plan.config, {}
    for key, table, setting in (("upright", "model", "upright"), ("mirror", "preprocessing", "flip")):
        # A frozen network's settings say how it was trained, and not what the caller wants now.
        if setting in plan.named(table) and not (config.frozen and config.has_network):
            stated[key] = plan.named(table)[setting]
    plan.given |= {"symmetry": stated | plan.named("symmetry")}
    if config.find_symmetry and plan.named("symmetry").keys() != {"upright", "mirror", "color"}:
        pool = job.pool.subset(_sample(job.pool, _IMAGES, _IMAGES // 2, _IMAGES))
        pixels = _thumbnails(pool, plan.typical.one_shape, histograms.SIDE)
        probes = [_Probe.of(pool, pixels, histograms.shapes)]
        if job.networks.pretrained and not plan.named("symmetry").keys() >= {"upright", "mirror"}:
            probes.append(_by_network(job.networks.pretrained, pool, plan.typical.one_shape))
        _choose_turns(plan, probes, job.classes)
        _choose_mirror(plan, probes, job.classes)
        _choose_colour(plan, pixels, pool.labels)
    if holds_measurements(config.images):
        plan.choose("brightness and bands are measurements here", symmetry={"color": "fixed"})


def may_be_upright(plan: Plan, examples: Examples) -> bool:
    """A first look, with no network and no label."""
    if "upright" in (stated := plan.named("model") | plan.named("symmetry")):
        return bool(stated["upright"])
    some = examples.subset(scrambled(torch.arange(len(examples)), _IMAGES // 4))
    pixels = _thumbnails(some, plan.typical.one_shape, histograms.SIDE)
    probe = _Probe.of(some, pixels, histograms.shapes)
    return _guessed(probe.turns, probe.folds) >= _PERHAPS_UP


def _choose_turns(plan: Plan, probes: list[_Probe], classes: tuple[str, ...]) -> None:
    share = _guessed(probes[-1].turns, probes[-1].folds)
    upright = share >= (_UP_BY_NETWORK if len(probes) > 1 else _UP_BY_HISTOGRAMS)
    reason = f"a probe tells how {share:.0%} of the images were turned, where chance is 25%"
    changed = (probe.changed_class(views) for probe in probes for views in probe.turns[1:3])
    if not upright and (label := next((each for each in changed if each is not None), None)) is not None:
        upright, reason = True, f"a turn makes {classes[label]} look like another class"
    plan.choose(reason, symmetry={"upright": upright})


def _choose_mirror(plan: Plan, probes: list[_Probe], classes: tuple[str, ...]) -> None:
    share = _guessed(torch.stack([probes[0].turns[0], probes[0].mirrored]), probes[0].folds)
    mirror, reason = share < _HANDED, f"a probe tells {share:.0%} of mirror images, where chance is 50%"
    changed = (probe.changed_class(probe.mirrored) for probe in probes)
    if (label := next((each for each in changed if each is not None), None)) is not None:
        mirror, reason = False, f"a mirror makes {classes[label]} look like another class"
    plan.choose(reason, symmetry={"mirror": mirror})


def _choose_colour(plan: Plan, pixels: Tensor, labels: Tensor) -> None:
    if plan.config.symmetry.upright:
        plan.choose("nothing shows that colour tells the classes apart", symmetry={"color": "free"})
    else:
        plan.choose('with no "up", colour often tells stains or land cover apart', symmetry={"color": "mild"})
    pixels, labels = pixels[labels >= 0], labels[labels >= 0]
    if (classes := len(labels.unique())) < 2:
        return
    by_colour, by_shape = (
        left_out_right(encode(pixels), labels) for encode in (histograms.colours, histograms.shapes)
    )
    colour, shape = (float(right.float().mean()) for right in (by_colour, by_shape))
    reason = f"colour alone gets {colour:.0%} of the labels right, and shape alone {shape:.0%}"
    if colour > max(shape, 1 - (1 - 1 / classes) / 3):
        plan.choose(reason, symmetry={"color": "fixed"})
    elif clearly_better(by_colour, by_shape):
        plan.choose(reason, symmetry={"color": "mild"})


def _by_network(network: PretrainedFeatures, pool: Examples, one_shape: bool) -> _Probe:
    def encode(pixels: Tensor) -> Tensor:
        return network.roughly(pixels.to(device_of(network))).cpu()

    some = pool.subset(_sample(pool, _NETWORK_IMAGES, _NETWORK_LABELS, _OF_A_CLASS))
    with torch.no_grad():
        found = _Probe.of(some, _thumbnails(some, one_shape), encode)
    turns, mirrored = network.deepest(found.turns.flatten(0, 1)), network.deepest(found.mirrored)
    standardise = standardiser(turns)
    return replace(found, turns=standardise(turns).unflatten(0, (4, -1)), mirrored=standardise(mirrored))


def _sample(pool: Examples, images: int, labels: int, of_a_class: int) -> Tensor:
    """Labelled rows, taken from the classes in turn, and then others up to `images`."""
    known = pool.annotations.balanced(labels, of_a_class)
    others = torch.arange(len(pool))
    return torch.cat([known, scrambled(others[~torch.isin(others, known)], images - len(known))])


def _thumbnails(some: Examples, one_shape: bool, side: int | None = None) -> Tensor:
    """Squares with none of the padding. Small ones lie off centre, or a cropper's habit would be an "up"."""
    form, chance = some.images.format, torch.Generator().manual_seed(0)
    cut = max(1, round(min(form.height, form.width) * (1 if one_shape else 0.55)))
    top, left, parts = (form.height - cut) // 2, (form.width - cut) // 2, []
    for batch in some.images.in_order(64):
        unit = batch[..., top : top + cut, left : left + cut] / (1 if batch.is_floating_point() else 255)
        if side:
            larger = F.interpolate(unit, side * 5 // 4, mode="bilinear", antialias=True)
            windows = larger.unfold(2, side, 1).unfold(3, side, 1)
            rows, columns = torch.randint(windows.shape[2], (2, len(unit)), generator=chance)
            unit = windows[torch.arange(len(unit)), :, rows, columns]
        parts.append(unit)
    return torch.cat(parts)


def _guessed(versions: Tensor, folds: Tensor) -> float:
    """Of `versions x images x D`, the share whose version ridge regression names in cross-validation."""
    kinds, count = versions.shape[:2]
    versions = versions - versions.mean((0, 1))
    versions = versions / versions.square().sum(2).mean().sqrt().clamp(min=1e-12)
    right = 0
    for fold in range(_FOLDS):
        tested = folds == fold
        rows = versions[:, ~tested].flatten(0, 1)
        targets = torch.eye(kinds).repeat_interleave(int((~tested).sum()), 0) - 1 / kinds
        guesses = (versions[:, tested] @ solve_ridge(rows, targets, 2.0)).argmax(2)
        right += int((guesses == torch.arange(kinds)[:, None]).sum())
    return right / (kinds * count)
