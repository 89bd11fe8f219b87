"""Write a label for each image to a CSV file, with the columns path, label and confidence."""

import argparse

from . import _options, _outputs

_LABELS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=_options.path, metavar="RUN")
    _outputs.add_images(parser)
    _outputs.add_out(parser, ".csv")
    parser.add_argument(
        "--examples",
        type=_options.path,
        metavar="DATA",
        help="labelled images to fit a head on, for a run with no classifier (with --labels alone: IMAGES)",
    )
    _options.add_labels(parser)
    _options.add_skip_bad(parser)
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    from .._support import processes
    from ..deploy.prediction import Examples, predict
    from ..engine.devices import joined
    from ..runs.folder import Run

    stored = Run(options.folder)
    given = options.examples or options.labels
    with joined(options.device) as device:
        counts = predict(
            stored,
            options.images,
            options.out,
            device,
            examples=Examples(options.examples or options.images, options.labels) if given else None,
            skip_bad=options.skip_bad,
            overwrite=options.overwrite,
        )
        if not processes.is_first():
            return
    print(f"{options.out}: {counts.total():,} rows")
    for label, count in counts.most_common(_LABELS_SHOWN):
        print(f"{count:>10,}  {label}")
    if len(counts) > _LABELS_SHOWN:
        print(f"  and {len(counts) - _LABELS_SHOWN:,} more labels")
