"""Write RUN/report.html: one self-contained page of curves, accuracy, warps, neighbours and mistakes."""

import argparse

from . import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=_options.path, metavar="RUN")
    parser.add_argument(
        "data", type=_options.path, nargs="?", metavar="DATA", help="default: what the run was trained on"
    )
    _options.add_labels(parser)
    _options.add_skip_bad(parser)
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    from .._support import processes
    from .._support.files import write_atomically
    from ..engine.devices import joined
    from ..report.page import page
    from ..runs.folder import Run

    stored = Run(options.folder)
    with joined(options.device) as device:
        html = page(stored, device, options.data, options.labels, skip_bad=options.skip_bad)
        if processes.is_first():
            out = options.folder / "report.html"
            write_atomically(out, html.encode(errors="backslashreplace"))
            print(out)
