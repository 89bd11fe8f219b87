"""One table of the paper, from the data to our figures beside its own."""

import datetime
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._support import messages, processes
from .._support.devices import working_on
from .._support.files import as_path, write_atomically
from ..api.keywords import Device, PathLike
from ..config.schema import Count
from ..config.tables import convert, from_keywords, leaves, merge, present
from ..inputs.datasets.download import download as fetch
from .budget import read_budget
from .estimate import estimates
from .results import collect, markdown
from .study import Study
from .table import read_table


def reproduce(
    table: str | int,
    data: PathLike,
    out: PathLike,
    *,
    dry_run: bool = False,
    download: bool = False,
    budget: PathLike | None = None,
    backbone: str | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    seeds: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = None,
) -> dict[str, Any]:
    """Trains and scores what a table of the paper needs. Called again, it does only what is left.

    Args:
        table: "I" to "XI", or 1 to 11.
        data: The data set, or a folder that holds `cifar10`, `svhn`, `imagenet` or `places205`.
        out: Where the runs and `table-N.md` go. Tables that are given the same folder share their runs.
        dry_run: Train nothing, and return the estimated seconds for each run and each score.
        download: Fetch CIFAR-10 or SVHN into `data` first.
        budget: A reduced budget: "cpu", "gpu", or a TOML file.
        backbone: Another network for every run, such as "small".
        steps: The length of every run and head. `epochs` says the same.
        seeds: The most label splits for one cell.
        settings: Changes to every run, as for `train`.
        device: As for `train`.

    Returns:
        The contents of `table-N.json`.

    Example:
        >>> results = aet_ext.reproduce("II", "cifar10", "paper", budget="cpu")  # doctest: +SKIP
    """
    paper_table, data, out = read_table(str(table)), as_path(data, "data"), as_path(out, "out")
    length = present(training=present(steps=steps, epochs=epochs))
    layers = from_keywords(settings)
    given = present(backbone=backbone, steps=steps, epochs=epochs, seeds=seeds)
    words = [f"{name} {value}" for name, value in given.items()]
    words += [f"{'.'.join(keys)}={value}" for layer in layers for keys, value in leaves(layer).items()]
    changes = merge(length, present(backbone=present(name=backbone)), *layers)
    most_seeds: Any = convert(given.get("seeds"), Count | None, "seeds")  # type: ignore[arg-type]
    reduced = read_budget(None if budget is None else os.fspath(budget)).further(
        words, most_seeds, changes, length
    )

    with working_on(device) as chosen:
        if download and processes.is_first():
            fetch(paper_table.train_data, data / paper_table.train_data)
        processes.from_first("the data is there")
        study = Study(paper_table, reduced, data, out, chosen)
        if dry_run:
            seconds = estimates(study)
            messages.result(_describe_estimates(seconds))
            return seconds
        results = collect(study)
    if processes.is_first():
        name = Path(out, f"table-{paper_table.numeral}")
        write_atomically(name.with_suffix(".json"), json.dumps(results, indent=2).encode())
        write_atomically(name.with_suffix(".md"), markdown(results).encode())
    messages.result(markdown(results).rstrip())
    return results


def _describe_estimates(seconds: dict[str, float]) -> str:
    def clock(value: float) -> str:
        return f"{datetime.timedelta(seconds=max(1, round(value))) if value else 'done'!s:>20}"

    lines = [f"{clock(value)}  {folder}" for folder, value in seconds.items()]
    return "\n".join([*lines, f"{clock(sum(seconds.values()))}  in all, estimated for this machine"])
