"""Finding images and annotations for a run, with what it remembers of its own."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._support.errors import InputError
from .._support.files import as_path
from .._support.messages import option
from ..inputs.class_names import respelt
from ..inputs.inputs import Given, Inputs, is_path
from ..inputs.listing import Catalog
from ..inputs.tables.text import frame_text
from .folder import RunFolder
from .migrations import folder_rules
from .record import Origin


@dataclass(frozen=True)
class RunInputs:
    run: RunFolder
    read: Callable[[Given], Catalog] = Given.find

    @property
    def _origin(self) -> Origin:
        return self.run.record.source

    @property
    def own_labels(self) -> Any:
        return self._origin.labels if self._origin.table is None else io.StringIO(self._origin.table)

    def find(self, given: Given, *, as_own: bool = False) -> Inputs:
        """With the run's columns wherever a table has them.

        `as_own` says that they are the run's own, wherever they now are, so that all its options apply.
        """
        origin = self._origin
        as_own = as_own or isinstance(given.labels, io.StringIO) or _is_at(given.labels, origin.labels)
        same_folders = as_own or (given.labels is None and _is_at(given.images, origin.data))
        given = replace(
            given,
            columns=given.columns.over(origin.columns) if as_own else given.columns,
            usual_columns=origin.columns,
            usual_classes=self.run.record.classes,
            no_labels=given.no_labels or (origin.no_labels and same_folders),
            legend=self.run.record.legend,
            classes=origin.classes,
            rules=folder_rules(self.run.record),
        )
        return Inputs(given, self.read)

    def given_or_own(self, given: Given | None = None, *, as_own: bool = False) -> Inputs | None:
        """The caller's images, or by default the run's own. None if those are no longer there."""
        origin, given = self._origin, given or Given(None)
        if given.images is None:
            if origin.data is None or not Path(origin.data).exists():
                return None
            given = replace(
                given, images=origin.data, labels=self.own_labels if given.labels is None else given.labels
            )
        return self.find(replace(given, skip_bad=given.skip_bad or origin.skip_bad), as_own=as_own)

    def to_score(self, given: Given) -> Inputs:
        """On the run's own images, the table that gave their groups or splits is not left out."""
        if given.images is None:
            if (own := self.given_or_own(given)) is None:
                gone = f"{self._origin.data} is gone" if self._origin.data else "its images were in memory"
                raise InputError(f"name the images to score {self.run.path} on, since {gone}")
            return own
        columns = self._origin.columns.named()
        if (
            given.labels is None
            and ("group" in columns or "split" in columns)
            and _is_at(given.images, self._origin.data)
        ):
            given = replace(given, labels=self.own_labels)
        return replace(self, read=lambda given: respelt(self.read(given), given.usual_classes)).find(given)

    def with_own_labels(self, given: Given) -> Given:
        """If those are the run's own images, with no labels, and its table is still there."""
        given = self.with_own_masks(
            replace(given, legend=self.run.record.legend, classes=given.classes or self._origin.classes)
        )
        labels, origin = self.own_labels, self._origin
        if (
            given.labels is not None
            or given.no_labels
            or labels is None
            or not _is_at(given.images, origin.data)
        ):
            return given
        if is_path(labels) and not Path(labels).exists():
            return given
        return replace(given, labels=labels, columns=given.columns.over(origin.columns))

    def with_own_masks(self, given: Given) -> Given:
        """If those are the run's own images, with no others, and its masks are still there."""
        masks, is_own = self._origin.masks, given.images is None or _is_at(given.images, self._origin.data)
        takes_them = given.masks is None and not given.no_labels and is_own and masks and Path(masks).exists()
        return replace(given, masks=masks) if takes_them else given

    def to_curate(self, given: Given) -> Inputs:
        """With the run's own label table, unless the caller gives another or wants none."""
        if given.labels is not None or given.no_labels:
            return self.find(given)
        others = f"{option('labels', ...)}, or none with {option('no_labels', True)}"
        if self.own_labels is None:
            if self._origin.data is None and self.run.split().labeled and not is_path(given.images):
                raise InputError(
                    f"{self.run.path} was given its labels in memory, and does not keep them: "
                    f"give them again with {others}"
                )
            return self.find(given)
        try:
            return self.find(replace(given, labels=self.own_labels))
        except InputError as error:
            raise InputError(f"{error}\nThe labels were the run's own. Give others with {others}") from None


def origin_of(inputs: Inputs, parent: RunFolder | None, teacher: RunFolder | None) -> Origin:
    """What a new run remembers of its inputs."""

    def place(path: Any) -> str | None:
        return str(as_path(path, "data").absolute()) if is_path(path) else None

    given, table = inputs.given, frame_text(inputs.given.labels, inputs.catalog.places)
    labels: str | dict[str, str] | None = place(given.labels)
    if labels is None and table is None and given.labels is not None and is_path(given.images):
        pairs = (
            zip(each.names, each.annotations.names(), strict=True) for each in inputs.catalog.splits.values()
        )
        labels = {name: label for listing in pairs for name, label in listing if label is not None}
    return Origin(
        data=place(given.images),
        labels=labels,
        start_from=place(parent and parent.path),
        skip_bad=given.skip_bad,
        columns=given.columns,
        no_labels=given.no_labels,
        table=table,
        teacher=place(teacher and teacher.path),
        masks=place(given.masks),
        classes=given.classes,
    )


def _is_at(given: Any, stored: object) -> bool:
    return (
        is_path(given)
        and isinstance(stored, str)
        and Path(os.path.expanduser(given)).resolve() == Path(stored).resolve()
    )
