"""Near-copies: one picture saved again, resized, brightened, turned by quarters or mirrored.

A copy is far nearer to its picture than the next picture is. Shots from a fixed camera are all near, so
they must also differ in no one place, and be few.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .images import Images

_SIDE, _COARSE = 16, 4
_MOST_COPIES, _MOST_SAVED_AGAIN = 24, 4
# Differences are shares of the pictures' own contrast. Copies end where the next difference jumps.
_AT_MOST, _JUMP, _ROUNDING = 0.5, 0.4, 0.01
_AT_MOST_RELIT = 0.2  # In another light, the pattern is all that is left to go by.
_WITH_NO_RIVAL = 0.25  # What stands in for the next picture, in a set that has no more.
_LEVEL = 1 / 255
_LEAST_CONTRAST, _MOST_TINT, _MOST_GAIN, _SAME_LIGHT = 0.1 * _LEVEL, 4 * _LEVEL, 2.0, 1.08
# A spot differs by so many grey levels, and by so many times the difference elsewhere.
_SPOT, _SPOT_RATIO = 6 * _LEVEL, 5.0
_BLOCK = 256


class Copies(NamedTuple):
    """Pairs of rows that show the same picture, the later one first, and their difference from 0 to 1."""

    rows: Tensor
    others: Tensor
    differences: Tensor

    def closest(self) -> "Copies":
        """One pair for each of `rows`."""
        order = self.differences.argsort(stable=True)
        taken = order[np.unique(self.rows[order].numpy(), return_index=True)[1]]
        return Copies(*(column[taken] for column in self))


def near_copies(*parts: Images) -> Copies:
    """Among the rows of `parts`, one after the other."""
    if sum(map(len, parts)) < 2:
        return Copies(torch.arange(0), torch.arange(0), torch.zeros(0))
    thumbnails = torch.cat([_thumbnail(batch) for part in parts for batch in part.in_order(64)])
    flat = thumbnails.flatten(1).numpy()
    _, firsts, kinds = np.unique(flat.view(f"V{flat[0].nbytes}")[:, 0], True, True)
    distinct, original = torch.from_numpy(firsts), torch.from_numpy(firsts[kinds])
    repeats = (original != torch.arange(len(original))).nonzero().squeeze(1)
    rows, others, differences = _among_distinct(thumbnails[distinct])
    rows, others = distinct[rows], distinct[others]
    return Copies(
        torch.cat([repeats, torch.maximum(rows, others)]),
        torch.cat([original[repeats], torch.minimum(rows, others)]),
        torch.cat([torch.zeros(len(repeats)), differences]),
    )


def linked(count: int, rows: Tensor, others: Tensor) -> Tensor:
    """A number for each of `count` rows, which is the same for any that those pairs connect."""
    if not len(rows):
        return torch.arange(count)
    from scipy.sparse import coo_array, csgraph  # Here, since predicting does without it.

    graph = coo_array((np.ones(len(rows)), (rows.numpy(), others.numpy())), (count, count))
    return torch.from_numpy(csgraph.connected_components(graph)[1]).long()


def _among_distinct(thumbnails: Tensor) -> Copies:
    from scipy.spatial import KDTree

    if (count := len(thumbnails)) < 2:
        return near_copies()
    signatures = torch.cat([_signatures(block.float()) for block in thumbnails.split(_BLOCK)])
    # A copy is far nearer than any other picture, so a rough search finds it, in time that grows gently.
    ranks = list(range(1, min(_MOST_COPIES + 2, count) + 1))
    candidates = torch.from_numpy(KDTree(signatures).query(signatures, ranks, eps=3)[1])
    measured = []
    for rows in torch.arange(count).split(_BLOCK):
        differences, fits, is_plain = _compare(thumbnails[rows].float(), thumbnails[candidates[rows]].float())
        differences[rows[:, None] == candidates[rows]] = torch.inf
        close = fits & _before_the_jump(differences, is_all=count == len(ranks))
        measured.append((close, differences, close & is_plain))
    close, differences, is_plain = map(torch.cat, zip(*measured, strict=True))
    is_scene = is_plain.sum(1) > _MOST_SAVED_AGAIN
    close &= ~(is_plain & (is_scene[:, None] | is_scene[candidates]))
    return Copies(close.nonzero()[:, 0], candidates[close], differences[close] / _AT_MOST)


def _before_the_jump(differences: Tensor, is_all: bool) -> Tensor:
    ordered = differences.sort(1).values
    following = ordered[:, 1:].nan_to_num(posinf=_WITH_NO_RIVAL if is_all else 0)
    jumps = (ordered[:, :-1] + _ROUNDING < _JUMP * following) & (ordered[:, :-1] < _AT_MOST)
    return differences <= torch.where(jumps, ordered[:, :-1], -1).amax(1, keepdim=True)


def _thumbnail(batch: Tensor) -> Tensor:
    small = F.interpolate(batch.float(), (_SIDE, _SIDE), mode="area")
    small = small if batch.is_floating_point() else small / 255
    return F.adaptive_avg_pool3d(small, (min(3, small.shape[1]), _SIDE, _SIDE)).half()


def _pattern(thumbnails: Tensor) -> tuple[Tensor, Tensor]:
    """The grey picture with its brightness and contrast taken out, and that contrast."""
    grey = thumbnails.mean(-3)
    grey = grey - grey.mean((-2, -1), keepdim=True)
    contrast = grey.square().mean((-2, -1)).sqrt().clamp(min=_LEAST_CONTRAST)
    return grey / contrast[..., None, None], contrast


def _signatures(thumbnails: Tensor) -> Tensor:
    """A few numbers that a copy shares: the sorted corners, edges and middle, the hue and the contrast."""
    pattern, contrast = _pattern(thumbnails)
    # The pattern of a flat picture is mostly the noise of saving it.
    cells = F.adaptive_avg_pool2d(pattern, _COARSE).flatten(1) * (contrast / (contrast + _LEVEL))[:, None]
    rings = ([0, 3, 12, 15], [1, 2, 4, 7, 8, 11, 13, 14], [5, 6, 9, 10])
    colour = thumbnails.mean((2, 3)) + _LEVEL
    light = colour.mean(1, keepdim=True)
    looks = [2 * colour / light, 0.3 * (contrast[:, None] / light).log()]
    return torch.cat([*looks, *(cells[:, ring].sort(1).values for ring in rings)], 1)


def _compare(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From each of `N x C x S x S` to its `N x K x C x S x S`, turned to fit.

    It gives the patterns' difference, whether all else allows a copy, and whether that took no turn or light.
    """
    (pattern, contrast), (patterns, contrasts) = _pattern(ours), _pattern(theirs)
    sides = (pattern, pattern.flip(2))
    turned = torch.stack([side.rot90(count, (1, 2)).flatten(1) for side in sides for count in range(4)], 1)
    by_turn = torch.cdist(patterns.flatten(2), turned) / _SIDE
    differences, turns = by_turn.min(2)
    peak = (patterns.flatten(2) - turned[torch.arange(len(ours))[:, None], turns]).abs().amax(2)

    colour, colours = ours.mean((2, 3))[:, None] + _LEVEL, theirs.mean((3, 4)) + _LEVEL
    light, lights = colour.mean(2), colours.mean(2)
    gain = torch.maximum(light / lights, lights / light)
    tint = (colour - light[..., None] - colours + lights[..., None]).abs().amax(2)
    # Brightening clips the highlights, which changes the hue, and one place more than the rest.
    same_hue = tint <= _MOST_TINT + (light - lights).abs() / 2
    lower, higher = torch.minimum(contrast[:, None], contrasts), torch.maximum(contrast[:, None], contrasts)
    has_spot = (peak * lower > _SPOT) & (peak > _SPOT_RATIO * differences) & (gain < _SAME_LIGHT)
    is_blank = (lower <= _LEAST_CONTRAST) & ((light - lights).abs() > _LEVEL)
    fits = same_hue & (gain < _MOST_GAIN) & (higher < _MOST_GAIN * lower) & ~has_spot & ~is_blank
    fits &= (gain < _SAME_LIGHT) | (differences < _AT_MOST_RELIT)
    return differences, fits, (gain < _SAME_LIGHT) & (by_turn[..., 0] <= 2 * differences + _ROUNDING)
