"""The contract of a family of transformations."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Transformation(ABC):
    """A family of transformations. It draws matrices, and the targets that a decoder has to recover.

    For one of your own, set the two attributes and define `draw`.

    Attributes:
        continuous: How many columns of real values a target starts with.
        categories: The number of classes of each further column, which holds class indices.

    Example:
        >>> class Slide(Transformation):
        ...     continuous = 1
        ...
        ...     def draw(self, count, size, *, device="cpu", generator=None):
        ...         target = 2 * torch.rand(count, 1, device=device, generator=generator) - 1
        ...         matrices = torch.eye(3, device=device).repeat(count, 1, 1)
        ...         matrices[:, 0, 2] = target[:, 0] * size[1] / 4
        ...         return matrices, target
        >>> AET(Small(), Slide())(torch.rand(4, 3, 32, 32)).posterior.mean.shape
        torch.Size([4, 1])
    """

    continuous: int = 0
    categories: tuple[int, ...] = ()
    # Whether the default decoder ends in `tanh`, for continuous targets that lie in [-1, 1].
    bounded: bool = False

    @abstractmethod
    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Source-to-destination matrices, `count x 3 x 3`, and their targets, both float32.

        Args:
            count: How many transformations to draw.
            size: The images' `(height, width)`.
            device: Where the results are made.
            generator: The source of randomness, on that device. By default, torch's own.
        """

    @property
    def has_matrices(self) -> bool:
        """Whether the family defines `to_matrices`."""
        return type(self).to_matrices is not Transformation.to_matrices

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        """The matrices that targets stand for. Only pictures and the corner error need this.

        Args:
            target: `N x columns`, as drawn or as decoded.
            size: The images' `(height, width)`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define to_matrices(target, size)")
