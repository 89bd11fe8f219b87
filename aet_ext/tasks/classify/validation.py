"""What cross-validation answered for each labelled image, so that a run that learned all can be scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...heads.calibration import FEWEST_LABELS


@dataclass(frozen=True)
class Validation:
    """A row for each image. No answer comes from a head that saw the image, its copy or its group.

    Attributes:
        digests: The bytes of `Images.digests`, by which an image is known under any name.
        probabilities: The head's, and `labels_only` those of its baseline.
    """

    digests: Tensor
    labels: Tensor
    probabilities: Tensor
    labels_only: Tensor

    @staticmethod
    def of(digests: Sequence[str], labels: Tensor, logits: Tensor, labels_only: Tensor) -> "Validation":
        packed = np.frombuffer(bytes.fromhex("".join(digests)), np.uint8).reshape(-1, 8)
        return Validation(torch.tensor(packed), labels, logits.softmax(1), labels_only.softmax(1))

    def rows(self) -> Mapping[str, int]:
        return {digest.tobytes().hex(): row for row, digest in enumerate(self.digests.numpy())}

    def error(self) -> float | None:
        wrong = self.probabilities.argmax(1) != self.labels
        return float(wrong.float().mean()) if len(wrong) >= FEWEST_LABELS else None
