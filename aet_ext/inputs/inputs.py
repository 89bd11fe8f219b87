"""The images and annotations that a caller gave: found once, and loaded when they are needed."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._support import messages
from ..images import ImageFormat, load_images
from .annotations import Examples
from .discover import Given
from .listing import Catalog, Listing
from .tables.parse import Columns


class Inputs:
    """What was `given`, as `read` finds it."""

    def __init__(self, given: Given, read: Callable[[Given], Catalog] = Given.find) -> None:
        self.catalog = read(given)
        recognised = Columns(group=self.catalog.headers.get("group"), split=self.catalog.headers.get("split"))
        self.given = replace(given, columns=given.columns.over(recognised))
        self.title = os.fspath(given.images) if is_path(given.images) else "the data given"
        self._loaded: dict[tuple[Listing, ImageFormat], Examples] = {}
        messages.note(f"{self.title}: {self.catalog.layout}")

    def load(self, listing: Listing, format: ImageFormat) -> Examples:
        if (listing, format) not in self._loaded:
            images = load_images(listing, format, skip_bad=self.given.skip_bad)
            readable = np.isin(listing.rows, images.rows)
            self._loaded[listing, format] = Examples(images, listing.annotations.subset(readable))
        return self._loaded[listing, format]

    def train(self, format: ImageFormat) -> Examples:
        return self.load(self.catalog.train, format)

    def every_split(self, format: ImageFormat) -> list[Examples]:
        """Train, val and test, in that order, whichever have images."""
        return [self.load(listing, format) for listing in self.catalog.splits.values() if listing]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
