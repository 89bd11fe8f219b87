"""Write each image's features to an .npz file, as the arrays paths and features."""

import argparse

from . import _options, _outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=_options.path, metavar="RUN")
    _outputs.add_images(parser)
    _outputs.add_out(parser, ".npz")
    _outputs.add_pool(parser)
    _options.add_skip_bad(parser)
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    from .._support import processes
    from ..deploy.embedding import embed
    from ..engine.devices import joined
    from ..inference.features import POOL
    from ..runs.folder import Run

    stored = Run(options.folder)
    with joined(options.device) as device:
        shape = embed(
            stored,
            options.images,
            options.out,
            device,
            pool=options.pool or POOL,
            skip_bad=options.skip_bad,
            overwrite=options.overwrite,
        )
        if processes.is_first():
            print(f"{options.out}: {shape[0]:,} paths, each with {shape[1]:,} features")
