"""Train on a folder of images, with or without labels."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from .._support.errors import InputError, Interrupted
from . import _options

if TYPE_CHECKING:
    from ..runs.folder import Run

_FIXED_AT_START = (
    *("out", "method", "preset", "backbone", "pretrained", "steps", "epochs", "minutes", "labels_per_class"),
    *("start_from", "size", "no_up", "seed", "skip_bad", "tensorboard", "set"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=_options.path, nargs="?", metavar="DATA", help="a folder of images, or an array file"
    )
    parser.add_argument("--out", type=_options.path, metavar="RUN", help="the new run's folder")
    parser.add_argument("--resume", type=_options.path, metavar="RUN", help="go on with an interrupted run")
    parser.add_argument(
        "--method",
        help="aet, avt, sat, contrastive-aet, pseudo-label-sat, supervised, dat, rotnet or mean-teacher "
        "(default: the preset's; else pseudo-label-sat with --labels or --labels-per-class, "
        "and contrastive-aet without)",
    )
    parser.add_argument(
        "--no-up",
        action="store_true",
        help="the images have no natural orientation, like most from microscopes and satellites; "
        "for the two default methods",
    )
    parser.add_argument("--preset", metavar="NAME", help="a preset such as cifar10-avt, or a .toml file")
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="small, nin, alexnet, conv13, torchvision:NAME, timm:NAME, or your own as python:FILE.py:NAME",
    )
    parser.add_argument(
        "--pretrained", action="store_true", help="start the backbone from its library's weights, downloaded"
    )
    _options.add_length(parser, "the preset's; else 10 minutes or 200 epochs, whichever is less")
    _options.add_labels(parser)
    parser.add_argument(
        "--labels-per-class", type=_options.positive_int, metavar="N", help="use only N labels a class"
    )
    parser.add_argument(
        "--from", type=_options.path, dest="start_from", metavar="RUN", help="start from this run's encoder"
    )
    parser.add_argument("--size", type=_size, metavar="PIXELS", help="64, or HEIGHTxWIDTH such as 48x64")
    parser.add_argument(
        "--seed", type=_options.natural, metavar="N", help="for every random choice (default: 0)"
    )
    _options.add_skip_bad(parser)
    parser.add_argument("--tensorboard", action="store_true", help="also write logs to RUN/tensorboard")
    _options.add_overrides(parser, "training.batch_size=128")
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    if options.resume:
        for name in _FIXED_AT_START:
            if (value := getattr(options, name)) is not None and value is not False and value != []:
                flag = "--from" if name == "start_from" else f"--{name.replace('_', '-')}"
                raise InputError(f"--resume goes on with the stored settings, so it does not take {flag}")
    elif options.data is None or options.out is None:
        raise InputError("give DATA and --out RUN, or --resume RUN")

    from .._support import processes
    from ..engine.devices import joined
    from ..models.backbones.external_python import trusting
    from ..runs.folder import Source
    from ..training import job

    with joined(options.device) as device, trusting(options.backbone):
        try:
            if options.resume:
                finished = job.resume(options.resume, device, options.data, options.labels)
            else:
                labels, start_from = (path and str(path) for path in (options.labels, options.start_from))
                source = Source(str(options.data), labels, start_from, options.skip_bad)
                finished = job.start(source, _settings(options), options.out, device)
        except Interrupted as error:
            advice = f"{error}; go on with: aet train --resume {options.resume or options.out}"
            raise Interrupted(advice, error.signal_number) from None
        if processes.is_first():
            _print_outcome(finished)


def _print_outcome(finished: "Run") -> None:
    from ..training.monitor import describe, warnings

    print(f"{finished.folder}: {finished.config.method_label}, {finished.config.training.steps:,} steps")
    for last in [row for row in finished.checkpoints.metrics() if "rank" in row][-1:]:
        print(describe(last), *warnings(last), sep="\n")


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    from .._support.errors import choose
    from ..config.tables import merge, parse_override, read_preset, with_options
    from ..runs.build import METHODS, with_no_up
    from ..training import PRESETS

    method = options.method and choose(options.method, METHODS, "--method")
    default = "pseudo-label-sat" if options.labels or options.labels_per_class else "contrastive-aet"
    flags = {
        "model": method and {"method": method},
        "backbone": options.backbone and {"name": options.backbone},
        "images": options.size and {"size": options.size},
        "labels": options.labels_per_class and {"per_class": options.labels_per_class},
        "seed": options.seed,
        "tensorboard": options.tensorboard or None,
    }
    settings = with_options(
        read_preset(options.preset or f"quick-{method or default}", PRESETS),
        {key: value for key, value in flags.items() if value is not None},
        {"backbone": {"pretrained": True}} if options.pretrained else {},
        _options.length(options),
        *map(parse_override, options.set),
    )
    # A preset need not name a method.
    settings = merge({"model": {"method": default}}, settings)
    return with_no_up(settings) if options.no_up else settings


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)
    if not match:
        raise argparse.ArgumentTypeError(
            f"expected a side such as 64, or HEIGHTxWIDTH such as 48x64, got {text!r}"
        )
    return int(match[1]), int(match[2] or match[1])
