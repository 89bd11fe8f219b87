"""Learning an "up" for images that have none.

A decoder says which of four ways one view faces. Nothing tells it the answer, but its answers for two views
of an image must differ by the turn between them. Facing 0 or 2 is along the axis that a mirror keeps.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

TURNS = 4


def relative_turn_loss(logits: Tensor, turns: Tensor, mirrored: Tensor) -> Tensor:
    """`-log` of the probability that two views' guesses agree on which way their image faces.

    `logits` is `2 x N x 4`. `turns` and `mirrored` are `2 x N`, and say how each view was made.
    """
    facings = torch.arange(TURNS, device=logits.device)
    as_seen = (facings * (1 - 2 * mirrored[..., None]) + turns[..., None]) % TURNS
    return -logits.log_softmax(2).gather(2, as_seen).sum(0).logsumexp(1).mean()


def shared_turn_loss(logits: Tensor, turns: Tensor, matrices: Tensor) -> Tensor:
    """The cross-entropy of `turns` from `N` originals, and then from those of their warps that keep "up"."""
    down = matrices[:, :2, 1] * matrices[:, 2, 2:].sign()
    counts = F.pad((down[:, 1] > down[:, 0].abs()).to(logits.dtype), (len(turns), 0), value=1.0)
    return (F.cross_entropy(logits, turns.repeat(2), reduction="none") * counts).sum() / counts.sum()


def face_one_way(views: Tensor, decode: Callable[[Tensor], Tensor]) -> Tensor:
    """Each view turned to face 0. All four turns vote, so the result does not depend on which one came in."""
    turned = [_turn(views, count) for count in range(TURNS)]
    with torch.no_grad():
        votes = [decode(each).log_softmax(1).roll(-count, 1) for count, each in enumerate(turned)]
    facing = torch.stack(votes).sum(0).argmax(1).view(-1, 1, 1, 1)
    for count in range(1, TURNS):
        views = torch.where(facing == TURNS - count, turned[count], views)
    return views


def _turn(views: Tensor, count: int) -> Tensor:
    """As `QuarterTurn` does, but in plain torch, so that it can be exported."""
    turned = views.rot90(count, (2, 3))
    if turned.shape[2:] != views.shape[2:]:
        turned = F.interpolate(turned, views.shape[2:], mode="bilinear")
    return turned.contiguous(memory_format=torch.channels_last)
