"""The contract of a family of transformations."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Transformation(ABC):
    """Draws matrices, and the targets that a decoder has to recover from the images.

    A target has `continuous` columns of real values, then one column of class indices for each entry
    of `categories`, which gives that column's number of classes.
    """

    continuous: int = 0
    categories: tuple[int, ...] = ()

    @abstractmethod
    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Source-to-destination matrices, `count x 3 x 3`, and their targets, both float32."""

    @property
    def has_matrices(self) -> bool:
        """Whether the family defines `to_matrices`."""
        return type(self).to_matrices is not Transformation.to_matrices

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        """The matrices that targets stand for. Only pictures and the corner error need this."""
        raise NotImplementedError(f"{type(self).__name__} does not define to_matrices(target, size)")
