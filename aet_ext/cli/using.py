"""The commands that use a run. Each is a method of `Run`."""

import json
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from typing import Any

import aet_ext

from . import options
from .options import Command


def evaluate(parser: ArgumentParser) -> Command:
    """Score a run on labelled images, beside a baseline."""
    options.add_run(parser)
    parser.add_argument(
        "data", type=options.path, nargs="?", metavar="DATA", help="default: the folder that it learned from"
    )
    parser.add_argument(
        "--protocol",
        metavar="NAME",
        help="knn, linear, classifier, decoding, one of the paper's such as conv, or a .toml file "
        "(default: classifier if the run has one, otherwise knn)",
    )
    options.add_labels(parser)
    options.add_masks(parser)
    parser.add_argument(
        "--labels-per-class", type=options.positive_int, metavar="N", help="fit on only N labels a class"
    )
    options.add_length(parser, "the protocol's own, where it trains a head")
    options.add_settings(parser, "k=[1,5,20]")
    options.add_skip_bad(parser)
    options.add_device(parser)
    options.add_json(parser)

    def command(run: Path, as_json: bool, **keywords: Any) -> str:
        scores = (opened := aet_ext.Run(run)).evaluate(**keywords)
        return json.dumps(scores) if as_json else opened._open.task.describe_scores(scores)

    return command


def embed(parser: ArgumentParser) -> Command:
    """Write each image's features to an .npz file, as the arrays paths and features."""
    options.add_run(parser)
    options.add_images(parser)
    options.add_out(parser, ".npz")
    options.add_pool(parser)
    options.add_skip_bad(parser)
    options.add_device(parser)

    def command(run: Path, **keywords: Any) -> str:
        rows, columns = aet_ext.Run(run).embed(**keywords).features.shape
        return f"{keywords['out']}: {rows:,} paths, each with {columns:,} features"

    return command


def predict(parser: ArgumentParser) -> Command:
    """Count each class, and write each image's label to a CSV file, or its mask and areas to a folder."""
    options.add_run(parser)
    options.add_images(parser)
    options.add_out(parser, ".csv|FOLDER", required=False)
    parser.add_argument(
        "--sort-into", type=options.path, metavar="FOLDER", help="copy each image into a folder for its class"
    )
    parser.add_argument(
        "--heatmaps", type=options.path, metavar="FOLDER", help="draw where in each image the evidence lies"
    )
    parser.add_argument("--objects", action="store_true", help="for masks, write a row for each object too")
    _add_unknown(parser, "leave the label of an unfamiliar image empty")
    parser.add_argument(
        "--details", action="store_true", help="add the columns runner_up and novelty, and one for each class"
    )
    parser.add_argument(
        "--examples",
        type=options.path,
        metavar="DATA",
        help="labelled images to fit a head on, for a run with no classifier (with --labels alone: IMAGES)",
    )
    options.add_labels(parser)
    options.add_skip_bad(parser)
    options.add_device(parser)
    options.add_json(parser)

    def command(run: Path, as_json: bool, **keywords: Any) -> str:
        prediction = (opened := aet_ext.Run(run)).predict(**keywords)
        task = opened._open.task
        place = next(filter(None, map(keywords.get, ("out", "sort_into", "heatmaps", "images"))))
        if as_json:
            return json.dumps(task.summarise(prediction))
        return f"{place}: {task.describe_prediction(prediction)}"

    return command


def suggest(parser: ArgumentParser) -> Command:
    """Write the images to label next to a CSV file, with an empty label column to fill in."""
    _add_curating(parser)
    parser.add_argument("--count", type=options.positive_int, default=50, metavar="N", help="default: 50")
    return lambda run, **keywords: (
        f"{keywords['out']}: {len(aet_ext.Run(run).suggest(**keywords)):,} images to label"
    )


def audit(parser: ArgumentParser) -> Command:
    """Write doubtful labels, near-copies and outliers to a CSV file, the most suspect of each kind first."""
    _add_curating(parser)

    def command(run: Path, **keywords: Any) -> str:
        counts = Counter(each.finding for each in aet_ext.Run(run).audit(**keywords))
        return (
            f"{keywords['out']}: {counts['label']:,} doubtful labels, {counts['duplicate']:,} near-copies, "
            f"{counts['outlier']:,} outliers"
        )

    return command


def export(parser: ArgumentParser) -> Command:
    """Write a run's model as ONNX, which runs without this package, or its backbone as a state dict."""
    options.add_run(parser)
    parser.add_argument(
        "--format",
        choices=("onnx", "state-dict"),
        required=True,
        help="a state dict is for torch.load, or in safetensors if FILE ends in .safetensors",
    )
    options.add_out(parser)
    options.add_pool(parser)
    _add_unknown(parser, "add an output that flags unfamiliar images")

    def command(run: Path, **keywords: Any) -> None:
        aet_ext.Run(run).export(**keywords)

    return command


def report(parser: ArgumentParser) -> Command:
    """Write RUN/report.html: one self-contained page of curves, accuracy, warps, neighbours and mistakes."""
    options.add_run(parser)
    parser.add_argument(
        "data", type=options.path, nargs="?", metavar="DATA", help="default: what the run was trained on"
    )
    options.add_labels(parser)
    options.add_masks(parser)
    options.add_skip_bad(parser)
    options.add_device(parser)
    return lambda run, **keywords: str(aet_ext.Run(run).report(**keywords))


def _add_unknown(parser: ArgumentParser, effect: str) -> None:
    parser.add_argument(
        "--unknown", type=float, metavar="RATE", help=f"{effect}, at this rate of false alarms, such as 0.02"
    )


def _add_curating(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("data", type=options.path, metavar="DATA")
    options.add_out(parser, ".csv")
    options.add_labels(parser)
    options.add_masks(parser)
    parser.add_argument(
        "--no-labels", action="store_true", help="take no labels from the run or from folder names"
    )
    options.add_skip_bad(parser)
    options.add_device(parser)
