"""Families with a few members, decoded as classes (section 3.2.4 of the paper)."""

from abc import abstractmethod

import torch
from torch import Tensor

from ._geometry import constant
from .base import Transformation

_Rows = tuple[tuple[float, float, float], tuple[float, float, float]]
_IDENTITY: _Rows = ((1, 0, 0), (0, 1, 0))


class _OneOf(Transformation):
    """One of a fixed list of affine maps, each as likely as the next."""

    @abstractmethod
    def _members(self, height: int, width: int) -> tuple[_Rows, ...]: ...

    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        uniform = torch.rand(count, 1, device=device, generator=generator, dtype=torch.float32)
        target = (uniform * self.categories[0]).floor()
        return self.to_matrices(target, size), target

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        members = tuple((*rows, (0, 0, 1)) for rows in self._members(*size))
        return constant(members, target.device)[target[:, 0].long()]


class QuarterTurn(_OneOf):
    """Class k turns the image k quarters anticlockwise, as `torch.rot90` does.

    An image that is not square is stretched onto its frame, since bands of fill would give the class away.

    Example:
        >>> image = torch.rand(1, 3, 8, 8)
        >>> matrices = QuarterTurn().to_matrices(torch.tensor([[1.0]]), (8, 8))
        >>> torch.equal(aet_ext.ops.warp_perspective(image, matrices), image.rot90(1, (2, 3)))
        True
    """

    categories = (4,)

    def _members(self, height: int, width: int) -> tuple[_Rows, ...]:
        wide, tall = width / height, height / width
        return (
            _IDENTITY,
            ((0, wide, (wide - 1) / 2), (-tall, 0, height - (tall + 1) / 2)),
            ((-1, 0, width - 1), (0, -1, height - 1)),
            ((0, -wide, width - (wide + 1) / 2), (tall, 0, (tall - 1) / 2)),
        )


class Flip(_OneOf):
    """Mirror images, decoded as classes. Class 0 changes nothing, and class 1 mirrors left to right.

    Args:
        vertical: Adds class 2, which mirrors top to bottom.

    Example:
        >>> Flip().to_matrices(torch.tensor([[1.0]]), (32, 32))[0].tolist()
        [[-1.0, 0.0, 31.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """

    def __init__(self, *, vertical: bool = False) -> None:
        self.categories = (3 if vertical else 2,)

    def _members(self, height: int, width: int) -> tuple[_Rows, ...]:
        return (_IDENTITY, ((-1, 0, width - 1), (0, 1, 0)), ((1, 0, 0), (0, -1, height - 1)))
