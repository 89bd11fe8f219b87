"""Run what a table of the paper needs, and write our figures beside its own."""

import argparse
import datetime
import json
from pathlib import Path

from . import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="I to XI, or 1 to 11")
    parser.add_argument(
        "--data",
        type=_options.path,
        required=True,
        metavar="ROOT",
        help="the data set, or a folder that holds cifar10, svhn, imagenet or places205",
    )
    parser.add_argument(
        "--out", type=_options.path, required=True, metavar="FOLDER", help="give all tables the same one"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and estimate their time here")
    parser.add_argument("--download", action="store_true", help="fetch CIFAR-10 or SVHN into ROOT first")
    reduced = parser.add_argument_group("a reduced budget")
    reduced.add_argument("--budget", metavar="NAME", help="cpu, or a .toml file")
    reduced.add_argument("--backbone", metavar="NAME", help="another network for every run, such as small")
    reduced.add_argument("--steps", type=_options.positive_int, metavar="N", help="for every run and head")
    reduced.add_argument("--epochs", type=_options.positive_float, metavar="N", help="for every run and head")
    reduced.add_argument(
        "--seeds", type=_options.positive_int, metavar="N", help="at most N label splits a cell"
    )
    _options.add_overrides(parser, "training.precision=bfloat16, in every run")
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    from .._support import processes
    from .._support.files import write_atomically
    from ..config.tables import merge, parse_override
    from ..data import download
    from ..engine.devices import joined
    from ..reproduction.budget import read_budget
    from ..reproduction.results import collect, markdown
    from ..reproduction.study import Study
    from ..reproduction.table import read_table

    table = read_table(options.table)
    given = [
        f"{name} {value}"
        for name in ("backbone", "steps", "epochs", "seeds")
        if (value := getattr(options, name))
    ]
    length = _options.length(options)
    network = {"backbone": {"name": options.backbone}} if options.backbone else {}
    changes = merge(length, network, *map(parse_override, options.set))
    budget = read_budget(options.budget).further(given + options.set, options.seeds, changes, length)

    with joined(options.device) as device:
        if options.download and processes.is_first():
            download(table.train_data, options.data / table.train_data)
        processes.from_first("the data is there")
        study = Study(table, budget, options.data, options.out, device)
        if options.dry_run:
            text = _describe_estimates(study.estimates(), options.out)
        else:
            results = collect(study)
            text = markdown(results)
        if not processes.is_first():
            return
    if not options.dry_run:
        write_atomically(options.out / f"table-{table.numeral}.json", json.dumps(results, indent=2).encode())
        write_atomically(options.out / f"table-{table.numeral}.md", text.encode())
    print(text, end="")


def _describe_estimates(seconds: dict[Path, float], out: Path) -> str:
    def clock(value: float) -> str:
        return f"{datetime.timedelta(seconds=max(1, round(value))) if value else 'done'!s:>20}"

    lines = [f"{clock(value)}  {folder.relative_to(out)}" for folder, value in seconds.items()]
    return "\n".join([*lines, f"{clock(sum(seconds.values()))}  in all, estimated for this machine", ""])
