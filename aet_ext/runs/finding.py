"""Finding images and labels for a run, with what it remembers of its own."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._support.errors import InputError
from .._support.messages import option
from ..data.discover.label_table import NO_COLUMNS, Columns
from ..data.inputs import Inputs, is_path
from .folder import RunFolder


def given_or_own(
    run: RunFolder,
    data: Any = None,
    labels: Any = None,
    *,
    skip_bad: bool = False,
    columns: Columns = NO_COLUMNS,
    as_own: bool = False,
) -> Inputs | None:
    """The caller's images and labels, or by default the run's own. None if those are no longer there."""
    origin = run.record.source
    if data is None:
        if origin.data is None or not Path(origin.data).exists():
            return None
        data, labels = origin.data, own_labels(run) if labels is None else labels
    return find(run, data, labels, skip_bad=skip_bad or origin.skip_bad, columns=columns, as_own=as_own)


def own_labels(run: RunFolder) -> Any:
    origin = run.record.source
    return origin.labels if origin.table is None else io.StringIO(origin.table)


def find(
    run: RunFolder,
    images: Any,
    labels: Any = None,
    *,
    skip_bad: bool = False,
    columns: Columns = NO_COLUMNS,
    as_own: bool = False,
    no_labels: bool = False,
) -> Inputs:
    """Images and labels, with the run's columns wherever a table has them.

    `as_own` says that they are the run's own, wherever they now are, so that all its options apply.
    """
    origin = run.record.source
    as_own = as_own or isinstance(labels, io.StringIO) or _is_at(labels, origin.labels)
    if as_own:
        columns = replace(origin.columns, **columns.named())
    return Inputs(
        images,
        labels,
        skip_bad=skip_bad,
        columns=columns,
        usual_columns=origin.columns,
        no_labels=no_labels
        or (origin.no_labels and (as_own or (labels is None and _is_at(images, origin.data)))),
        as_format_1=run.record.format_version == 1,
    )


def find_to_score(run: RunFolder, images: Any, labels: Any, *, skip_bad: bool, columns: Columns) -> Inputs:
    """On the run's own images, the table that gave their groups or splits is not left out."""
    origin = run.record.source
    if labels is None and (origin.columns.group or origin.columns.split) and _is_at(images, origin.data):
        labels = own_labels(run)
    return find(run, images, labels, skip_bad=skip_bad, columns=columns)


def find_to_curate(
    run: RunFolder, images: Any, labels: Any, *, skip_bad: bool, columns: Columns, no_labels: bool
) -> Inputs:
    """With the run's own label table, unless the caller gives another or wants none."""
    own = own_labels(run) if labels is None and not no_labels else None
    was_in_memory = run.record.source.data is None and own is None and bool(run.split().labeled)
    if was_in_memory and labels is None and not no_labels and not is_path(images):
        raise InputError(
            f"{run.path} was given its labels in memory, and does not keep them: give them again with "
            f"{option('labels', ...)}, or none with {option('no_labels', True)}"
        )
    try:
        return find(
            run,
            images,
            labels if own is None else own,
            skip_bad=skip_bad,
            columns=columns,
            no_labels=no_labels,
        )
    except InputError as error:
        if own is None:
            raise
        raise InputError(
            f"{error}\nThe labels were the run's own. Give others with {option('labels', ...)}, "
            f"or none with {option('no_labels', True)}"
        ) from None


def _is_at(given: Any, stored: object) -> bool:
    return (
        is_path(given)
        and isinstance(stored, str)
        and Path(os.path.expanduser(given)).resolve() == Path(stored).resolve()
    )
