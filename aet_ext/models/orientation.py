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


def face_one_way(views: Tensor, decode: Callable[[Tensor], Tensor], voting_turns: int) -> Tensor:
    """Each view turned to face 0, in a way that does not depend on which of its turns came in.

    Either all four turns vote, or the one whose top is brightest speaks for them.
    """
    if voting_turns < TURNS:
        views = _facing_zero(views, _brightest_side(views))
    with torch.no_grad():
        votes = [decode(_turn(views, count)).log_softmax(1).roll(-count, 1) for count in range(voting_turns)]
    return _facing_zero(views, torch.stack(votes).sum(0).argmax(1))


def _brightest_side(views: Tensor) -> Tensor:
    """Top, left, bottom or right, as the turn that takes the top there."""
    ramps = (torch.linspace(1, -1, side, dtype=views.dtype, device=views.device) for side in views.shape[2:])
    top, left = ((views.mean((1, across)) * ramp).mean(1) for across, ramp in zip((3, 2), ramps, strict=True))
    return torch.stack([top, left, -top, -left], 1).argmax(1)


def _facing_zero(views: Tensor, facing: Tensor) -> Tensor:
    result = views
    for count in range(1, TURNS):
        result = torch.where(facing.view(-1, 1, 1, 1) == TURNS - count, _turn(views, count), result)
    return result


def _turn(views: Tensor, count: int) -> Tensor:
    """As `QuarterTurn` does, but in plain torch, so that it can be exported."""
    turned = views.rot90(count, (2, 3))
    if turned.shape[2:] != views.shape[2:]:
        turned = F.interpolate(turned, views.shape[2:], mode="bilinear")
    return turned.contiguous(memory_format=torch.channels_last)
