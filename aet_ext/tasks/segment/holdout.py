"""Which marks the first rounds do not learn, so that they can score the run."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...images import ImageFormat, Images, Scene
from ...images.copies import Copies, linked, near_copies
from ...images.originals import Arrays
from ...images.windows import NOT_MARKED, Window
from .patches import Patch

_SHARE, _MOST_OF_A_CLASS = 0.2, 0.4
_MANY_IMAGES = 8  # From so many with marks, whole ones are held out.
_REGIONS, _ENOUGH_REGIONS = (96, 64, 32, 16), 40  # Sides, of which the first that gives enough is taken.
_THUMBNAIL = 16


def hold_out(patches: Sequence[Patch], classes: int) -> tuple[list[Patch], int]:
    """With `held_out` set, and the side of the regions, or 0 for whole images."""
    groups = len({patch.group for patch in patches})
    # A region of one copy is learned from the other.
    has_copies = groups < len({patch.tile.canvas for patch in patches})
    for side in [0] * (groups >= _MANY_IMAGES or has_copies) + list(_REGIONS) * (not has_copies):
        counts: dict[Hashable, np.ndarray] = {}
        for patch in patches:
            for unit, part in units(patch, side, patch.tile.core):
                found = np.bincount(patch.marks[0][part].flatten().numpy(), minlength=NOT_MARKED + 1)[
                    :classes
                ]
                if found.any():
                    counts[unit] = counts.get(unit, 0) + found
        if (chosen := _choose(counts)) and (not side or len(counts) >= _ENOUGH_REGIONS):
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
    small = (torch.from_numpy(scene.thumbnail(4 * _THUMBNAIL))[None] for scene in scenes)
    shrunk = [torch.nn.functional.adaptive_avg_pool2d(each, _THUMBNAIL) for each in small]
    return torch.cat([torch.zeros(0, channels, _THUMBNAIL, _THUMBNAIL), *shrunk])


def copies_among(pictures: Tensor) -> Copies:
    count, channels = pictures.shape[:2]
    arrays = Arrays("", (255 * pictures).round().byte().numpy())
    return near_copies(Images(arrays, np.arange(count), ImageFormat(_THUMBNAIL, _THUMBNAIL, channels)))


def groups_of(pictures: Tensor) -> list[int]:
    return linked(len(pictures), *copies_among(pictures)[:2]).tolist()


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
