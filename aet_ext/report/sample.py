"""The images whose features the page shows: their neighbours, and their places on a map."""

from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from ..features.base import Features
from ..features.space import standardiser
from ..images import spread
from ..inputs.annotations import Examples
from ..protocols.knn import nearest
from .pictures import Picture, pictures, thumbnail

_MOST_IMAGES = 1200
_QUERIES, _NEIGHBOURS = 6, 3


@dataclass(frozen=True)
class Gallery:
    query: Picture
    trained: list[Picture]
    untrained: list[Picture]


class Sample:
    """An even spread over the first of `sets`, filled up from the later ones."""

    def __init__(self, sets: list[Examples]) -> None:
        self.parts: list[Examples] = []
        self.names: list[str] = []
        self.labels: list[str | None] = []
        self.thumbnails: list[Image.Image] = []
        for examples in sets:
            if part := examples.subset(spread(len(examples), _MOST_IMAGES - len(self))):
                self.parts.append(part)
                self.names += part.images.names
                self.labels += part.annotations.names()
                self.thumbnails += (thumbnail(image) for batch in part.images.in_order(64) for image in batch)

    def __len__(self) -> int:
        return len(self.names)

    def features(self, vectors: Features) -> Tensor:
        """Standardised, as kNN compares them."""
        features = torch.cat([vectors.of(part.images) for part in self.parts])
        return features if vectors.is_whitened else standardiser(features)(features)

    def galleries(self, trained: Tensor, untrained: Tensor) -> list[Gallery]:
        """Evenly spaced images, none picked for looking good, each with its neighbours in both features."""
        queries = spread(len(self.parts[0]), _QUERIES)

        def neighbours(features: Tensor) -> list[list[Picture]]:
            found = nearest(features[queries], [features], _NEIGHBOURS + 1, "cosine")[1].tolist()
            return [
                [self._picture(row) for row in rows if row != query][:_NEIGHBOURS]
                for query, rows in zip(queries.tolist(), found, strict=True)
            ]

        return list(
            map(Gallery, map(self._picture, queries.tolist()), neighbours(trained), neighbours(untrained))
        )

    def _picture(self, row: int) -> Picture:
        for part in self.parts[:-1]:
            if row < len(part):
                return pictures(part.subset([row]))[0]
            row -= len(part)
        return pictures(self.parts[-1].subset([row]))[0]
