"""The labels that the user gave, found again by an image's content."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...images import Images
from ...inputs.annotations import UNLABELLED, Examples


@dataclass(frozen=True)
class GivenLabels:
    """The checksums spare reading any other image again."""

    checksums: Tensor
    digests: Tensor
    labels: Tensor

    @staticmethod
    def of(examples: Examples) -> "GivenLabels":
        known = examples.annotated()
        checksums = torch.from_numpy(known.images.checksums().astype(np.int64))
        return GivenLabels(checksums, packed_digests(known.images), known.labels)

    def among(self, images: Images) -> Tensor:
        """Each image's label, or -1. A picture that was given two labels has none."""
        by_digest: dict[bytes, int] = {}
        for digest, label in zip(map(bytes, self.digests.numpy()), self.labels.tolist(), strict=True):
            by_digest[digest] = label if by_digest.get(digest, label) == label else UNLABELLED
        suspects = torch.from_numpy(np.isin(images.checksums(), self.checksums.numpy()))
        digests = map(bytes.fromhex, images.subset(suspects).digests())
        labels = torch.full((len(images),), UNLABELLED)
        labels[suspects] = labels.new_tensor([by_digest.get(digest, UNLABELLED) for digest in digests])
        return labels


def packed_digests(images: Images) -> Tensor:
    return torch.tensor(np.frombuffer(bytes.fromhex("".join(images.digests())), np.uint8).reshape(-1, 8))
