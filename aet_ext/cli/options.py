"""Options that several commands share."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path

# Takes the parsed options as keywords, and returns what to print, if anything.
Command = Callable[..., str | None]


def path(text: str) -> Path:
    # An unset shell variable would otherwise stand for the working directory.
    if not text:
        raise argparse.ArgumentTypeError("expected a path, got an empty string")
    # Shells leave the ~ in `--out=~/run`. Path.expanduser would raise on a file called `~photo.jpg`.
    return Path(os.path.expanduser(text))


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 0, got {text!r}")
    return int(text)


def positive_float(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:N or mps (default: cuda if there is one)")


def add_skip_bad(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-bad", action="store_true", help="list unreadable images and go on without them"
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        type=path,
        metavar="FILE",
        help="a table of file names and labels, or a folder of such tables",
    )
    table = parser.add_argument_group("the table's columns, each by its header or its number from 1")
    for role, text in {
        "path": "the images' paths or URLs",
        "label": "their labels; for one-hot columns, list them with commas between",
        "group": "a group, such as the patient, whose images stay on one side of every split; or none",
        "split": "train, val or test; or none, to use no such column",
    }.items():
        table.add_argument(f"--{role}-column", metavar="NAME", help=text)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", dest="as_json", help="print one JSON object and nothing else"
    )


def add_settings(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        action="append",
        dest="settings",
        metavar="KEY=VALUE",
        help=f"change any setting, such as {example}",
    )


def add_length(parser: argparse.ArgumentParser, default: str) -> None:
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=positive_int, metavar="N", help="train for N batches")
    length.add_argument(
        "--epochs", type=positive_float, metavar="N", help="train for N passes over the images"
    )
    length.add_argument(
        "--minutes", type=positive_float, metavar="M", help=f"how long to train (default: {default})"
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=path, metavar="RUN")


def add_out(parser: argparse.ArgumentParser, suffix: str = "", *, required: bool = True) -> None:
    parser.add_argument("--out", type=path, required=required, metavar=f"FILE{suffix}")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def add_images(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=path, metavar="IMAGES", help="a folder, one image, or an array file")


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pool",
        type=positive_int,
        metavar="SIDE",
        help="average the feature map down to SIDE x SIDE (default: 4, as aet evaluate does)",
    )


def add_masks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--masks", type=path, metavar="MASKS", help="a folder of masks or strokes, or a file of shapes"
    )
    parser.add_argument(
        "--ignore",
        metavar="VALUE",
        help='the value or #colour in the masks that means "not labelled", or none',
    )
