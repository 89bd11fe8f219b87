"""Near-copies: one picture saved again, resized, turned by quarters or mirrored."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .images import Images

_SIDE, _COARSE = 16, 4
_CANDIDATES = 8
# Differences are shares of the pictures' own contrast. Between these two, a copy must stand out from the
# third nearest picture: saving a flat tile as JPEG changes it more than two trousers differ.
_SURELY, _AT_MOST, _OF_THIRD = 0.08, 0.5, 0.35
_MOST_COLOUR_SHIFT = 4 / 255
_LEAST_CONTRAST = 1e-4
_BLOCK = 1024


class Copies(NamedTuple):
    """Rows of two sets that show the same picture, and their difference from 0 to 1, smallest first."""

    rows: Tensor
    others: Tensor
    differences: Tensor


def near_copies(images: Images, others: Images | None = None) -> Copies:
    """Each of `images` that has a copy in `others`, or by default in an earlier row, with its closest."""
    from scipy.spatial import KDTree  # Here, since training and predicting do without it.

    ours = _thumbnails(images)
    theirs = ours if others is None else _thumbnails(others)
    if not (len(ours) and len(theirs)):
        return Copies(torch.arange(0), torch.arange(0), torch.zeros(0))
    ranks = list(range(1, min(_CANDIDATES + (others is None), len(theirs)) + 1))
    # A copy is far nearer than any other picture, so a rough search finds it, in time that grows gently.
    candidates = torch.from_numpy(KDTree(_signatures(theirs)).query(_signatures(ours), ranks, eps=2)[1])
    blocks = zip(ours.split(_BLOCK), candidates.split(_BLOCK), strict=True)
    differences, shifts = map(
        torch.cat, zip(*(_compare(block, theirs[found]) for block, found in blocks), strict=True)
    )
    rows = torch.arange(len(ours))[:, None].expand_as(candidates)
    if others is None:
        differences[rows == candidates] = torch.inf
    third = differences.sort(1).values[:, :3][:, -1:]
    differences = differences / (_OF_THIRD * third).clamp(_SURELY, _AT_MOST)
    close = (differences < 1) & (shifts <= _MOST_COLOUR_SHIFT)
    if others is None:
        rows, candidates = torch.maximum(rows, candidates), torch.minimum(rows, candidates)
    order = differences[close].argsort(stable=True)
    found = Copies(rows[close][order], candidates[close][order], differences[close][order])
    closest = {row: place for place, row in reversed(list(enumerate(found.rows.tolist())))}
    return Copies(*(column[sorted(closest.values())] for column in found))


def _thumbnails(images: Images) -> Tensor:
    parts = [torch.zeros(0, min(3, images.format.channels), _SIDE, _SIDE, dtype=torch.half)]
    for batch in images.in_order(64):
        white = 1 if batch.is_floating_point() else 255
        small = F.interpolate(batch.float(), (_SIDE, _SIDE), mode="area") / white
        parts.append(F.adaptive_avg_pool3d(small, parts[0].shape[1:]).half())  # type: ignore[arg-type]
    return torch.cat(parts)


def _signatures(thumbnails: Tensor) -> Tensor:
    """A few numbers that turning and mirroring leave alone: the sorted corners, edges and middle."""
    coarse = torch.cat([F.adaptive_avg_pool2d(block.float(), _COARSE) for block in thumbnails.split(_BLOCK)])
    cells = coarse.mean(1).flatten(1)
    rings = ([0, 3, 12, 15], [1, 2, 4, 7, 8, 11, 13, 14], [5, 6, 9, 10])
    return torch.cat([coarse.mean((2, 3)), *(cells[:, ring].sort(1).values for ring in rings)], 1)


def _compare(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    """From each of `N x C x S x S` to its `N x K x C x S x S`, turned to fit: in pattern, and in colour."""
    shift = (ours.float().mean((2, 3))[:, None] - theirs.float().mean((3, 4))).abs().amax(2)
    ours, theirs = (side.float().mean(-3) for side in (ours, theirs))
    ours, theirs = (side - side.mean((-2, -1), keepdim=True) for side in (ours, theirs))
    contrast = torch.minimum(ours.std((1, 2))[:, None], theirs.std((2, 3))).clamp(min=_LEAST_CONTRAST)
    turned = torch.stack(
        [side.rot90(k, (1, 2)).flatten(1) for side in (ours, ours.flip(2)) for k in range(4)], 1
    )
    nearest = torch.cdist(theirs.flatten(2), turned).amin(2) / _SIDE
    return nearest / contrast, shift
