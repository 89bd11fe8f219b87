"""Which marks the first rounds do not learn, so that they can score the run."""

import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...images import ImageFormat, Images, Scene
from ...images.copies import Copies, linked, near_copies
from ...images.originals import Arrays
from ...images.windows import Window
from .patches import Patch

_SHARE, _MOST_OF_A_CLASS = 0.2, 0.4
_MANY_IMAGES = 8  # From so many with marks, whole ones are held out.
_REGIONS, _ENOUGH_REGIONS = (96, 64, 32, 16), 40  # Sides, of which the first that gives enough is taken.
_THUMBNAIL, _AGREEMENT = 48, 0.6


def hold_out(patches: Sequence[Patch], classes: int) -> tuple[list[Patch], int]:
    """With `held_out` set, and the side of the regions, or 0 for whole images."""
    images = Counter(group for group, _ in {(patch.group, patch.tile.canvas) for patch in patches})
    # A region of one copy would be learned from the other.
    single = [patch for patch in patches if images[patch.group] == 1]
    for side in (0, *_REGIONS) if len(images) >= _MANY_IMAGES else (*_REGIONS, 0):
        counts = _count(single if side else patches, side, classes)
        if (chosen := _choose(counts)) and (side in (0, _REGIONS[-1]) or len(counts) >= _ENOUGH_REGIONS):
            break
    held = []
    for patch in patches:
        plane = torch.zeros_like(patch.has_data)
        for unit, part in units(patch, side, patch.tile.window):
            plane[part] = unit in chosen
        held.append(replace(patch, held_out=plane))
    return held, side


def units(patch: Patch, side: int, part: Window) -> Iterator[tuple[Hashable, tuple[slice, slice]]]:
    """The image or the regions that `part` of its canvas lies in, each with its place in the patch."""
    if not side:
        yield patch.group, part.within(patch.tile.window).slices
        return
    top, left = part.top // side * side, part.left // side * side
    for region in Window(top, left, part.bottom - top, part.right - left).split(side, side):
        yield (patch.group, *region[:2]), region.clipped(part).within(patch.tile.window).slices


def thumbnails(scenes: Sequence[Scene], channels: int) -> Tensor:
    """By which copies are known again."""
    shape = (min(3, channels), _THUMBNAIL, _THUMBNAIL)
    small = (torch.from_numpy(scene.thumbnail(8 * _THUMBNAIL))[None] for scene in scenes)
    return torch.cat(
        [torch.zeros(0, *shape).half(), *(F.adaptive_avg_pool3d(each, shape).half() for each in small)]
    )


def copies_among(pictures: Tensor) -> Copies:
    """Unlike fields under one uneven lamp look alike from afar, so their detail must agree too."""
    count, channels = pictures.shape[:2]
    arrays = Arrays("", (255 * pictures).round().byte().numpy())
    pairs = near_copies(Images(arrays, np.arange(count), ImageFormat(_THUMBNAIL, _THUMBNAIL, channels)))
    if not len(pairs.rows):
        return pairs
    ours, theirs = (_detail(pictures[rows]) for rows in pairs[:2])
    turned = [side.rot90(turns, (1, 2)) for side in (theirs, theirs.flip(2)) for turns in range(4)]
    agree = torch.stack([(ours * each).sum((1, 2)) for each in turned]).amax(0) > _AGREEMENT
    agree |= (pictures[pairs.rows] == pictures[pairs.others]).flatten(1).all(1)
    return Copies(*(column[agree] for column in pairs))


def groups_of(pictures: Tensor) -> list[int]:
    return linked(len(pictures), *copies_among(pictures)[:2]).tolist()


def _detail(pictures: Tensor) -> Tensor:
    grey = pictures.float().mean(1)
    detail = grey[:, 2:-2, 2:-2] - F.avg_pool2d(grey, 5, 1)
    detail = detail - detail.mean((1, 2), keepdim=True)
    return detail / (detail.norm(dim=(1, 2), keepdim=True) + 1e-9)


def _count(patches: Sequence[Patch], side: int, classes: int) -> dict[Hashable, np.ndarray]:
    counts: dict[Hashable, np.ndarray] = {}
    for patch in patches:
        for unit, part in units(patch, side, patch.tile.core):
            if (
                found := np.bincount(patch.marks[0][part].flatten().numpy(), minlength=classes)[:classes]
            ).any():
                counts[unit] = counts.get(unit, 0) + found
    return counts


def _choose(counts: dict[Hashable, np.ndarray]) -> set[Hashable]:
    """A fifth, with some of each class where it can be spared."""
    order = sorted(counts, key=lambda unit: zlib.crc32(repr(unit).encode()))
    total, chosen = sum(counts.values()), set[Hashable]()
    held = 0 * total
    for needs_a_new_class in (False, True):
        for unit in order:
            wanted = counts[unit][held == 0].any() if needs_a_new_class else len(chosen) < _SHARE * len(order)
            if wanted and np.all(held + counts[unit] <= _MOST_OF_A_CLASS * total):
                held = held + counts[unit]
                chosen.add(unit)
    return chosen
