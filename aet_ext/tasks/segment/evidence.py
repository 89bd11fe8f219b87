"""What the images and marks say of contrast, scale and symmetry. Each test fits the quick classifier."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...config.schema import Symmetry
from ...features.canvas import Canvas, Scaling, Tile, ground_and_contrast
from ...features.dense import Change, DenseFeatures
from ...heads.pixels import Pixels
from ...images import spread
from ...images.windows import NOT_MARKED, Window
from ...inputs.masks import Mask
from .crops import DRAWS, recoloured
from .patches import (
    Patch,
    choose_marked,
    crop_of,
    in_turn,
    pick,
    read_marks,
    read_patch,
    read_patches,
    sample,
)
from .scores import iou, mean_iou, probe, tally

_MEASURED_IMAGES, _TESTED_PIXELS = 48, 800_000
_CROP, _MARKED_CROPS, _OTHER_CROPS = 128, 12, 20
_CHECKS = 32  # The side of the squares that are learned and tested in turn.
# Of mean IoU. A few crops' own grain can cost over 0.1 under a change that keeps the classes.
_CLEAR_LOSS = 0.2
_SHRINKS, _LARGE = (2, 4, 8), 4_000_000

_MIRROR: Change = (lambda maps: maps.flip(-1),) * 2


def measure_scaling(canvases: Sequence[Canvas]) -> tuple[Scaling, Scaling | None]:
    """One for all the images; and one by each image's own contrast, if they look as if they need it.

    They do if they show things on a plain ground, as under a microscope, at very different exposures.
    """
    chosen = spread(len(canvases), _MEASURED_IMAGES).tolist()
    values = [canvases[row].values(max(4, _MEASURED_IMAGES // len(chosen))) for row in chosen]
    values = [each[:, :: 1 + each.shape[1] // 50_021] for each in values]
    std, mean = torch.std_mean(torch.cat(values, 1), 1, correction=0)
    common = Scaling(_rounded(mean), _rounded(std.clamp(min=1e-3)))
    contrasts = torch.cat([ground_and_contrast(each)[1] for each in values], 1)
    low, high = contrasts.quantile(torch.tensor([0.1, 0.9]), 1)
    ends = torch.stack([each.mean(0).quantile(torch.tensor([0.005, 0.5, 0.995])) for each in values]).diff()
    has_ground = (ends.amax(1) > 3 * ends.amin(1)).float().mean() >= 0.75
    if not (has_ground and high.sum() > 1.5 * low.sum()):
        return common, None
    # The least keeps the noise of an empty image from being enlarged into things.
    return common, Scaling(common.mean, _rounded((low / 2).clamp(min=1e-3)), own=True)


def brightness_matters(
    counts: Mapping[Tile, np.ndarray], masks: Mapping[Canvas, Mask], learned: Sequence[int], own: Scaling
) -> bool:
    """Whether scaling each image by itself makes one image's marks a worse guide to another's."""
    tiles, found = choose_marked(counts, _TESTED_PIXELS), []
    rescaled = {canvas: replace(canvas, scaling=own) for canvas in masks}
    for canvas_of in ({canvas: canvas for canvas in masks}, rescaled):
        moved = [tile._replace(canvas=canvas_of[tile.canvas]) for tile in tiles]
        patches = read_patches(
            moved, {canvas_of[canvas]: mask for canvas, mask in masks.items()}, learned, None
        )
        found.append(mean_iou(across_groups(sample(patches, len(learned), False), len(learned), False)))
    return found[1] < found[0] - _CLEAR_LOSS / 4


def across_groups(pixels: Pixels, classes: int, oriented: bool, folds: int = 3) -> Tensor:
    """The tally of answers for each group from the others."""
    fold = pixels.groups.unique(return_inverse=True)[1] % folds
    return torch.stack(
        [probe(pixels[fold != n], pixels[fold == n], classes, oriented) for n in range(folds)]
    ).sum(0)


def allowance_for(tallies: Tensor, region: int, pixels: Pixels, oriented: bool) -> float:
    """How much worse the quick classifier does on an unseen image than on those held-out regions."""
    if not (region and len(tallies) and len(pixels.groups.unique()) > 1):
        return 0.0
    return max(0.0, mean_iou(tallies.sum(0)) - mean_iou(across_groups(pixels, tallies.shape[2], oriented)))


def find_shrink(
    counts: Mapping[Tile, np.ndarray],
    masks: Mapping[Canvas, Mask],
    learned: Sequence[int],
    dense: DenseFeatures | None,
    strokes: bool,
) -> tuple[int, str]:
    """From canvases that are not shrunk. A coarser scale must keep the marks' shapes, and score better."""
    tiles = choose_marked(counts, _TESTED_PIXELS)
    area = float(np.median([canvas.whole.height * canvas.whole.width for canvas in masks]))
    # Strokes avoid edges, so they flatter a coarse scale. Only large images are worth that risk.
    least = _LARGE / 4 if strokes else (2 * _CROP) ** 2
    shrinks = [each for each in _SHRINKS[: 2 if strokes else None] if area >= least * each**2]
    if not shrinks:
        return 1, "the images are small enough"
    if not strokes:
        planes = [read_marks(tile, masks[tile.canvas], learned)[0] for tile in tiles]
        shrinks = [each for each in shrinks if _shapes_survive(planes, 4 * each, len(learned))]
        if not shrinks:
            return 1, "the marks have fine detail"
    best, best_score = 1, _score_at(1, tiles, masks, learned, dense)
    if math.isnan(best_score):
        return 1, "the marks lie too close together to test another scale"
    for shrink in shrinks:
        score = _score_at(shrink, tiles, masks, learned, dense)
        # A step is four times as quick, which for large images is worth a point. Strokes hide losses.
        if not score >= best_score + (-0.01 if area > _LARGE * best**2 and not strokes else 0.02):
            break
        best, best_score = shrink, max(score, best_score)
    return best, f"of the scales tried, it suits held-out marks best, at {best_score:.0%} mean IoU"


def marked_crops(
    counts: Mapping[Tile, np.ndarray], masks: Mapping[Canvas, Mask], learned: Sequence[int]
) -> list[Tile]:
    """Small tiles, around marks of each class in turn."""
    choosing, around = np.random.default_rng(0), [list[Tile]() for _ in learned]
    for tile in choose_marked(counts, _TESTED_PIXELS):
        classes = read_marks(tile, masks[tile.canvas], learned)[0]
        for place in pick(classes, 1, choosing)[0].tolist():
            y, x = divmod(place, tile.window.width)
            around[int(classes[y, x])].append(crop_of(tile, y, x, _CROP))
    taken = (crop for crops in itertools.zip_longest(*around) for crop in crops if crop)
    return list(dict.fromkeys(taken))[: max(_MARKED_CROPS, len(learned))]


def find_symmetry(
    crops: Sequence[Tile], masks: Mapping[Canvas, Mask], learned: Sequence[int], dense: DenseFeatures | None
) -> Symmetry:
    """A change keeps the classes if what is learned from changed crops holds for unchanged ones."""
    plain, count = [read_patch(crop, masks[crop.canvas], learned) for crop in crops], len(learned)
    plain = [replace(patch, held_out=_checks(patch)) for patch in plain]
    raw = [crop.canvas.read(crop.window)[0] for crop in crops]
    if dense:
        dense.fit([(pixels, None) for pixels in raw])

    def viewed(changes: Iterator[Callable[[Tensor], Tensor]]) -> list[Patch]:
        return [
            Patch(
                patch.tile,
                change(patch.pixels),
                dense(change(pixels)).cpu() if dense else patch.features,
                change(patch.has_data),
                change(patch.marks),
                change(patch.held_out),
            )
            for patch, pixels, change in zip(plain, raw, changes, strict=False)
        ]

    unchanged = viewed(itertools.repeat(torch.clone))
    pixels = sample(unchanged, count, True)
    tested = pixels[pixels.held_out]
    usual = mean_iou(probe(pixels[~pixels.held_out], tested, count, True))

    def loses(patches: list[Patch]) -> bool:
        changed = sample(patches, count, True)
        return mean_iou(probe(changed[~changed.held_out], tested, count, True)) < usual - _CLEAR_LOSS

    random = torch.Generator().manual_seed(0)
    relit = []
    for patch in unchanged * 4:
        shapes = (1, DRAWS, len(patch.pixels), 1, 1), patch.pixels.shape
        draws, grain = (torch.randn(shape, generator=random) for shape in shapes)
        relit.append(replace(patch, pixels=recoloured(patch.pixels[None], draws, grain)[0]))
    return Symmetry(
        upright=loses(viewed(_turn(1 + number % 2)[0] for number in itertools.count())),
        mirror=not loses(viewed(itertools.repeat(_MIRROR[0]))),
        color="mild" if len(raw[0]) not in (1, 3) or loses(relit) else "free",
    )


def fit_features(
    dense: DenseFeatures, canvases: Sequence[Canvas], marked: Sequence[Tile], symmetry: Symmetry | None
) -> None:
    """On crops of all the images, and on `marked` ones so that a rare class counts."""
    some = [canvases[row] for row in spread(len(canvases), _OTHER_CROPS).tolist()]
    tiles = in_turn(tile for canvas in some for tile in canvas.tiles)[:_OTHER_CROPS]
    crops = [
        *marked,
        *(crop_of(tile, tile.window.height // 2, tile.window.width // 2, _CROP + 16) for tile in tiles),
    ]
    changes: list[Change | None] = [] if symmetry is None or symmetry.upright else [_turn(1), _turn(2)]
    changes += [_MIRROR] if symmetry and symmetry.mirror else []
    pixels = (crop.canvas.read(crop.window)[0] for crop in crops)
    dense.fit(list(zip(pixels, itertools.cycle(changes or [None]), strict=False)))


def _turn(quarters: int) -> Change:
    return lambda maps: maps.rot90(quarters, (-2, -1)), lambda maps: maps.rot90(-quarters, (-2, -1))


def _checks(patch: Patch) -> Tensor:
    """By the place on the canvas, since crops may overlap."""
    window = patch.tile.window
    rows, columns = torch.arange(window.top, window.bottom), torch.arange(window.left, window.right)
    return (rows[:, None] // _CHECKS + columns // _CHECKS) % 2 == 1


def _shapes_survive(planes: Sequence[Tensor], step: int, classes: int) -> bool:
    """Whether every class keeps nine tenths of its IoU with one mark in `step` a side."""
    total = torch.zeros(3, classes, dtype=torch.float64)
    for plane in planes:
        rows, columns = (
            (torch.arange(side) // step * step + step // 2).clamp(max=side - 1) for side in plane.shape
        )
        total += tally(plane, plane[rows][:, columns], classes)
    return bool((iou(total).nan_to_num(1) >= 0.9).all())


def _score_at(
    shrink: int,
    areas: Sequence[Tile],
    masks: Mapping[Canvas, Mask],
    learned: Sequence[int],
    dense: DenseFeatures | None,
) -> float:
    """On the marks in those tiles' cores, whatever the scale. Each is scored from the others."""
    patches = []
    for number, area in enumerate(areas):
        canvas, core = replace(area.canvas, shrink=shrink), area.core
        whole = Tile(canvas, canvas.window, canvas.window)
        y, x = ((start + side // 2) // shrink for start, side in (core[::2], core[1::2]))
        tile = crop_of(whole, y, x, 16 * math.ceil((max(core[2:]) / shrink + 32) / 16) + 64 * (shrink > 1))
        patch, marks = (
            read_patch(tile, masks[area.canvas], learned),
            torch.full((2, *tile.window[2:]), NOT_MARKED).byte(),
        )
        inside = Window(*(each // shrink for each in core)).clipped(tile.window).within(tile.window).slices
        marks[:, *inside] = patch.marks[:, *inside]
        patches.append(replace(patch, marks=marks, group=number))
    if dense:
        raw = [patch.tile.canvas.read(patch.tile.window)[0] for patch in patches]
        dense.fit([(pixels, None) for pixels in raw])
        patches = [
            replace(patch, features=dense(pixels).cpu()) for patch, pixels in zip(patches, raw, strict=True)
        ]
    return mean_iou(across_groups(sample(patches, len(learned), False), len(learned), False))


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(round(value, 5) for value in values.tolist())
