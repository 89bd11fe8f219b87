"""Options of the commands that write a file from a run."""

import argparse
from pathlib import Path

from . import _options


def add_out(parser: argparse.ArgumentParser, suffix: str = "") -> None:
    def path(text: str) -> Path:
        if not text.lower().endswith(suffix):
            raise argparse.ArgumentTypeError(f"expected a name that ends in {suffix}, got {text!r}")
        return _options.path(text)

    parser.add_argument("--out", type=path, required=True, metavar=f"FILE{suffix}")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")


def add_images(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images", type=_options.path, metavar="IMAGES", help="a folder, one image, or an array file"
    )


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pool",
        type=_options.positive_int,
        metavar="SIDE",
        help="average the feature map down to SIDE x SIDE (default: 4, as aet evaluate does)",
    )
