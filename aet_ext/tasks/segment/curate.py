"""Which images to paint next, and which masks and images to look at again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import torch
from torch import Tensor

from ..._support import messages
from ...features.canvas import Tile
from ...features.filters import filters
from ...features.space import standardiser
from ...heads.pixels import PixelClassifier
from ...images import Scene, spread
from ...images.windows import NOT_MARKED
from ..base import Finding, Suggestion
from .holdout import copies_among, thumbnails
from .job import Job, Marked
from .patches import Patch, in_turn, read_patch, sample
from .scores import tally
from .segmenter import Segmenter, is_oriented

_LOOKED_AT, _DESCRIBED = 200, 4  # Tiles: in all to suggest from, and of an image to describe it.
_FOLDS, _FEW_PIXELS = 5, 50
_OUTLYING = 4.0  # Times the usual distance to the third nearest image.


@dataclass(frozen=True)
class Look:
    """At one tile."""

    scene: Scene
    tile: Tile
    vector: Tensor
    doubt: float
    doubted: int  # The class that most of the doubt is about, as a place among those that are learned.


def look(segmenter: Segmenter, scene: Scene, tile: Tile) -> Look:
    patch = _encoded(segmenter, tile)
    planes, confidence = segmenter.guess(patch)
    doubts = planes[0][patch.has_data].long().bincount(1 - confidence[patch.has_data], len(segmenter.numbers))
    return Look(
        scene, tile, _vector(patch), float(doubts.sum()) / patch.has_data.numel(), int(doubts.argmax())
    )


def looks(
    segmenter: Segmenter, scenes: Sequence[Scene], most: int, masks: Marked | None = None
) -> list[Look]:
    """At up to `most` tiles, of the images in turn. They hold data, and none of the marks of `masks`."""
    some = {segmenter.canvas(scenes[row]): scenes[row] for row in spread(len(scenes), most).tolist()}

    def is_open(tile: Tile) -> bool:
        mask = (masks or {}).get(some[tile.canvas])
        has_marks = mask and (mask.read(tile.core.scaled(tile.canvas.shrink)) != NOT_MARKED).any()
        return not has_marks and bool(tile.canvas.read(tile.core)[1].any())

    tiles = list(islice(filter(is_open, in_turn(tile for canvas in some for tile in canvas.tiles)), most))
    with messages.progress("looking", len(tiles), "tile", delay=2, leave=False, iterable=tiles) as bar:
        return [look(segmenter, some[tile.canvas], tile) for tile in bar]


def describe(segmenter: Segmenter, scene: Scene) -> Tensor:
    """One vector for an image, from some of its tiles."""
    tiles = (canvas := segmenter.canvas(scene)).tiles
    chosen = (tiles[row] for row in spread(len(canvas.tiles), _DESCRIBED).tolist())
    return torch.stack([_vector(_encoded(segmenter, tile)) for tile in chosen]).mean(0)


def suggest(segmenter: Segmenter, scenes: Marked, learned: Collection[str], count: int) -> list[Suggestion]:
    """Places in doubt that are unlike those painted or suggested already. `learned` has images' digests."""
    painted = dict.fromkeys(scene for scene, mask in scenes.items() if mask or scene.digest() in learned)
    waiting = [scene for scene in scenes if scene not in painted]
    most = max(count, min(_LOOKED_AT, max(4 * len(waiting), 2 * count, 24)))
    if len(waiting) > most:
        messages.note(f"choosing among {most:,} of the {len(waiting):,} images with no mask")
    if not (found := looks(segmenter, waiting or list(painted), most, scenes)):
        return []
    known = looks(segmenter, list(painted) if waiting else [], 24)
    chosen = ranked(found, known, count, once_an_image=len(waiting or painted) > 1)
    return [
        Suggestion(
            each.scene.name, segmenter.classes[segmenter.numbers[each.doubted]], place=_middle(each.tile)
        )
        for each in chosen
    ]


def ranked(found: Sequence[Look], known: Sequence[Look], count: int, *, once_an_image: bool) -> list[Look]:
    vectors = torch.stack([each.vector for each in [*found, *known]])
    vectors = standardiser(vectors)(vectors)
    apart = torch.cdist(vectors, vectors)[: len(found)]
    # A lone oddity teaches little, so a place counts by how much nearer it brings all the others.
    nearest = apart[:, len(found) :].amin(1) if known else apart.amax(1)
    doubts, is_open, chosen = (
        torch.tensor([each.doubt for each in found]) + 1e-4,
        [True] * len(found),
        list[Look](),
    )
    while len(chosen) < count and any(is_open):
        gains = doubts @ (nearest[:, None] - apart[:, : len(found)]).clamp(min=0)
        chosen.append(found[row := int(gains.masked_fill(~torch.tensor(is_open), -1).argmax())])
        nearest = torch.minimum(nearest, apart[:, row])
        is_open = [
            free and not (each.scene is chosen[-1].scene if once_an_image else each is chosen[-1])
            for free, each in zip(is_open, found, strict=True)
        ]
    return chosen


def audit(job: Job) -> list[Finding]:
    scenes = list(job.scenes)
    pictures = thumbnails(scenes, job.config.images.channels)
    copies = [
        Finding(
            "duplicate", scenes[row].name, 1 - gap, f"a near-copy of {scenes[other].name}", scenes[other].name
        )
        for row, other, gap in zip(*(each.tolist() for each in copies_among(pictures).closest()), strict=True)
    ]
    kinds = (_doubtful_masks(job), copies, _outliers(scenes, pictures))
    return [each for kind in kinds for each in sorted(kind, key=lambda each: -each.score)]


def _doubtful_masks(job: Job) -> list[Finding]:
    """Those in which the other images' marks give most of some class another name."""
    if len({patch.group for patch in job.marked}) < 3:
        messages.note("masks are checked against each other, which takes three")
        return []
    assert job.config.segment is not None
    learned, oriented = job.config.segment.learned, is_oriented(job.config)
    names, count = [job.classes[number] for number in learned], len(learned)
    places = {scene: place for place, scene in enumerate(job.painted)}
    owners = [places[job.canvases[patch.tile.canvas]] for patch in job.marked]
    folds = torch.zeros(len(places), dtype=torch.long)
    folds[owners] = (
        torch.tensor([patch.group for patch in job.marked]).unique(return_inverse=True)[1] % _FOLDS
    )
    pixels = sample(
        [replace(each, group=owner) for each, owner in zip(job.marked, owners, strict=True)], count, oriented
    )
    found = []
    for fold in folds.unique().tolist():
        others = pixels[folds[pixels.groups] != fold]
        quick = PixelClassifier.fit(others, count, oriented)
        for place in (folds == fold).nonzero().flatten().tolist():
            own = pixels[(pixels.groups == place) & torch.isin(pixels.classes, others.classes)]
            answers = quick.classes_of(own)
            right, true, _ = tally(own.classes, answers, count, own.weights)
            wrong = torch.where(true >= _FEW_PIXELS, 1 - right / true, 0)
            if (score := float(wrong.max())) > 0.75:
                marked = int(wrong.argmax())
                rival = int(answers[(own.classes == marked) & (answers != marked)].mode()[0])
                detail = (
                    f"the other masks doubt {score:.0%} of its {names[marked]}, and suggest {names[rival]}"
                )
                found.append(Finding("label", job.painted[place].name, score, detail))
    return found


def _outliers(scenes: Sequence[Scene], pictures: Tensor) -> list[Finding]:
    if len(scenes) < 10:
        return []
    from scipy.spatial import KDTree

    pictures = torch.nn.functional.adaptive_avg_pool2d(pictures, 16).float()
    levels = pictures.flatten(2).quantile(torch.tensor([0.05, 0.5, 0.95]), 2).permute(1, 2, 0).flatten(1)
    grain = pictures.diff().abs().mean((2, 3)) + pictures.diff(dim=2).abs().mean((2, 3))
    vectors = torch.cat([levels, grain], 1)
    vectors = standardiser(vectors)(vectors)
    distances = torch.from_numpy(KDTree(vectors).query(vectors, [4])[0][:, 0])
    ratios = (distances / distances.quantile(0.75).clamp(min=0.25) / _OUTLYING).tolist()
    detail = "its brightness, colour or texture is unlike that of the other images"
    return [
        Finding("outlier", scene.name, ratio, detail)
        for scene, ratio in zip(scenes, ratios, strict=True)
        if ratio > 1
    ]


def _encoded(segmenter: Segmenter, tile: Tile) -> Patch:
    patch = read_patch(tile)
    return replace(patch, features=segmenter.dense.of_tile(tile).cpu()) if segmenter.dense else patch


def _vector(patch: Patch) -> Tensor:
    maps = patch.features.float() if len(patch.features) else filters(patch.pixels[None], oriented=False)[0]
    return torch.cat(torch.std_mean(maps, (1, 2), correction=0)[::-1])


def _middle(tile: Tile) -> tuple[int, int]:
    core = tile.core.scaled(tile.canvas.shrink).clipped(tile.canvas.whole)
    return core.left + core.width // 2, core.top + core.height // 2
