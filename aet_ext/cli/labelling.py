"""The command that serves the page for labelling and painting."""

from argparse import ArgumentParser
from typing import Any

import aet_ext

from . import options
from .options import Command


def label(parser: ArgumentParser) -> Command:
    """Label images or paint masks in the browser, while it learns from them."""
    parser.add_argument("data", type=options.path, metavar="DATA", help="a folder of images")
    parser.add_argument(
        "--out",
        type=options.path,
        required=True,
        metavar="FOLDER",
        help="gets labels.csv or masks/, and run/; name it again to go on",
    )
    parser.add_argument("--paint", action="store_true", help="paint pixels, in place of labelling images")
    parser.add_argument(
        "--classes",
        type=lambda text: text.split(","),
        default=(),
        metavar="A,B,C",
        help="classes to start with",
    )
    options.add_labels(parser)
    options.add_masks(parser)
    parser.add_argument("--no-labels", action="store_true", help="do not take folder names as classes")
    parser.add_argument(
        "--no-pretrained", action="store_false", dest="pretrained", default=None, help="download nothing"
    )
    parser.add_argument("--port", type=options.natural, metavar="N", help="default: any that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's link")
    options.add_device(parser)

    def serve(**keywords: Any) -> None:
        aet_ext.label(**keywords)

    return serve
