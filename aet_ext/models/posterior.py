"""What a decoder believes about a transformation."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops import gaussian_nll


@dataclass(frozen=True)
class Posterior:
    """A diagonal Gaussian over the continuous targets, times one categorical for each discrete target.

    Attributes:
        mean: `N x continuous`, which may be no columns.
        log_var: The `N x continuous` log-variance, or `None` for a point estimate.
        logits: `N x classes` for each categorical target.

    Example:
        >>> posterior = Posterior(torch.tensor([[0.5]]), logits=(torch.tensor([[0.0, 0.0, 9.0]]),))
        >>> posterior.mode().tolist()
        [[0.5, 2.0]]
    """

    mean: Tensor
    log_var: Tensor | None = None
    logits: tuple[Tensor, ...] = ()

    def nll(self, target: Tensor) -> Tensor:
        """`-log q(target)` without the Gaussian's constant: summed over columns, averaged over the batch."""
        if self.log_var is None:
            raise ValueError("a likelihood needs log_var; for a point estimate use error(target)")
        continuous, cross_entropy = self._split(target)
        return (
            gaussian_nll(self.mean, self.log_var, continuous, reduction="sum") / len(target) + cross_entropy
        )

    def error(self, target: Tensor) -> Tensor:
        """The mean squared error of the continuous columns, plus the cross-entropy of the others."""
        continuous, cross_entropy = self._split(target)
        if not self.mean.shape[1]:
            return self.mean.sum() + cross_entropy
        return F.mse_loss(self.mean, continuous) + cross_entropy

    def mode(self) -> Tensor:
        """The most likely target."""
        classes = [logits.argmax(1, keepdim=True).to(self.mean.dtype) for logits in self.logits]
        return torch.cat([self.mean, *classes], dim=1)

    def _split(self, target: Tensor) -> tuple[Tensor, Tensor | float]:
        count, columns = self.mean.shape
        if target.shape != (count, columns + len(self.logits)):
            raise ValueError(
                f"the posterior describes {count} x ({columns} continuous + {len(self.logits)} categorical) "
                f"targets, got {tuple(target.shape)}"
            )
        cross_entropy: Tensor | float = 0.0
        for column, logits in enumerate(self.logits, columns):
            cross_entropy = cross_entropy + F.cross_entropy(logits, target[:, column].long())
        return target[:, :columns].to(self.mean.dtype), cross_entropy
