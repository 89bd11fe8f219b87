"""The images and labels that a caller gave: found once, and loaded when they are needed."""

import os
from typing import Any

from .._support import messages
from . import ImageFormat, ImageSet, Listing, find_images, load_images
from .discover.label_table import NO_COLUMNS, Columns


class Inputs:
    """The keywords are those of `find_images` and `load_images`."""

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        *,
        skip_bad: bool = False,
        columns: Columns = NO_COLUMNS,
        usual_columns: Columns = NO_COLUMNS,
        no_labels: bool = False,
        as_format_1: bool = False,
    ) -> None:
        self.columns, self.no_labels = columns, no_labels
        self.images, self.labels, self.skip_bad = images, labels, skip_bad
        self.title = os.fspath(images) if is_path(images) else "the data given"
        self.catalog = find_images(
            images,
            labels,
            columns=columns,
            usual_columns=usual_columns,
            no_labels=no_labels,
            as_format_1=as_format_1,
        )
        self._loaded: dict[tuple[Listing, ImageFormat], ImageSet] = {}
        messages.note(f"{self.title}: {self.catalog.layout}")

    def load(self, listing: Listing, format: ImageFormat) -> ImageSet:
        if (listing, format) not in self._loaded:
            self._loaded[listing, format] = load_images(listing, format, skip_bad=self.skip_bad)
        return self._loaded[listing, format]

    def train(self, format: ImageFormat) -> ImageSet:
        return self.load(self.catalog.train, format)

    def listings(self) -> list[Listing]:
        """Train, val and test, in that order, whichever have images."""
        return [listing for listing in (self.catalog.train, self.catalog.val, self.catalog.test) if listing]

    def every_split(self, format: ImageFormat) -> list[ImageSet]:
        return [self.load(listing, format) for listing in self.listings()]


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)
