"""The commands that train."""

import itertools
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import aet_ext

from .._support.errors import InputError
from . import options
from .options import Command

_FREE_ON_RESUMING = ("data", "labels", "masks", "device")


def train(parser: ArgumentParser) -> Command:
    """Train on a folder of images, with labels, with masks or with neither."""
    parser.add_argument(
        "data", type=options.path, nargs="?", metavar="DATA", help="a folder of images, or an array file"
    )
    parser.add_argument("--out", type=options.path, metavar="RUN", help="the new run's folder")
    parser.add_argument("--resume", type=options.path, metavar="RUN", help="go on with an interrupted run")
    parser.add_argument(
        "--method",
        help="aet, avt, sat, contrastive-aet, pseudo-label-sat, supervised, dat, rotnet, mean-teacher, "
        "or your own as python:FILE.py:NAME "
        "(default: a head on DINOv2, and a network of our own where that helps)",
    )
    up = parser.add_mutually_exclusive_group()
    up.add_argument(
        "--upright",
        action="store_true",
        default=None,
        help="never turn the images (default: it tests the images and labels)",
    )
    up.add_argument(
        "--no-up",
        action="store_false",
        dest="upright",
        default=None,
        help="the images have no natural orientation, like most from microscopes and satellites",
    )
    parser.add_argument("--preset", metavar="NAME", help="a preset such as cifar10-avt, or a .toml file")
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="residual, small, nin, alexnet, conv13, torchvision:NAME, timm:NAME, "
        "or your own as python:FILE.py:NAME",
    )
    parser.add_argument(
        "--transform",
        metavar="NAME",
        help="what aet, avt and sat decode: projective, affine, quarter-turn, flip, or python:FILE.py:NAME",
    )
    parser.add_argument(
        "--pretrained",
        action=BooleanOptionalAction,
        help="--no-pretrained downloads nothing; --pretrained insists on DINOv2, beside any --method, "
        "and with --backbone fine-tunes that from its library's weights instead",
    )
    parser.add_argument(
        "--frozen",
        action="store_true",
        help="train no network: fit a head on the features of DINOv2 or of --from",
    )
    options.add_length(parser, "the preset's; else 10 minutes or 200 epochs, whichever is less")
    options.add_labels(parser)
    options.add_masks(parser)
    parser.add_argument(
        "--classes", default=(), metavar="A,B,C", help="the names of the masks' classes, from 0"
    )
    parser.add_argument("--no-labels", action="store_true", help="do not take folder names as classes")
    parser.add_argument(
        "--as-given", action="store_true", help="take every label as a class, and every picture as an image"
    )
    parser.add_argument(
        "--labels-per-class", type=options.positive_int, metavar="N", help="use only N labels a class"
    )
    parser.add_argument(
        "--from", type=options.path, dest="start_from", metavar="RUN", help="start from this run's networks"
    )
    parser.add_argument(
        "--teacher",
        type=options.path,
        metavar="RUN",
        help="train a small, quick network to answer as this run does",
    )
    parser.add_argument("--size", type=_size, metavar="PIXELS", help="64, or HEIGHTxWIDTH such as 48x64")
    parser.add_argument(
        "--channels",
        type=_channels,
        metavar="LIST",
        help="which to use, from 1, such as 4,3,2 (default: all)",
    )
    parser.add_argument(
        "--seed", type=options.natural, metavar="N", help="for every random choice (default: 0)"
    )
    options.add_skip_bad(parser)
    parser.add_argument("--tensorboard", action="store_true", help="also write logs to RUN/tensorboard")
    options.add_settings(parser, "training.batch_size=128")
    options.add_device(parser)

    def command(resume: Path | None, **keywords: Any) -> None:
        if resume is None:
            if keywords["data"] is None or keywords["out"] is None:
                raise InputError("give DATA and --out RUN, or --resume RUN")
            aet_ext.train(**keywords)
            return
        from .._support.messages import option

        for name, value in keywords.items():
            if name not in _FREE_ON_RESUMING and value != parser.get_default(name):
                flag = option(name, False if value is False else None)
                raise InputError(f"--resume goes on with the stored settings, so it does not take {flag}")
        aet_ext.resume(resume, **{name: keywords[name] for name in _FREE_ON_RESUMING})

    return command


def demo(parser: ArgumentParser) -> Command:
    """Learn features and masks from the Fashion-MNIST images in the package, and show them. Works offline."""
    parser.add_argument(
        "--out", type=options.path, metavar="RUN", help="default: runs/demo, or the next free runs/demo-N"
    )
    options.add_length(parser, "1,000 steps, or a minute if that is less")
    options.add_device(parser)

    def command(out: Path | None, device: str | None, **length: Any) -> str:
        from .._support import processes
        from ..inputs.discover import demo_path
        from ..inputs.inputs import Given
        from ..report.warps import save_warp_picture
        from ..tasks.open_run import OpenRun

        names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
        out = out or next(path for name in names if not (path := Path("runs", name)).exists())
        with redirect_stdout(sys.stderr):  # The demo's result is the score below.
            run = aet_ext.train(demo_path(), out, preset="demo", device=device, **length)
        scores = run.evaluate(demo_path(), device=device)
        with run._using(device) as (opened, chosen):
            test = opened.inputs.find(Given(demo_path())).every_split(opened.config.images.format())[-1]
            assert isinstance(opened, OpenRun)
            if processes.is_first():
                save_warp_picture(opened.predictor(chosen).model(), test.images, out / "warps.png")
        return (
            f"kNN accuracy on {scores['test_images']:,} images that training never saw\n"
            f"  before training: {scores['untrained_accuracy']:.1%}\n"
            f"  after training:  {scores['accuracy']:.1%}  (no labels were used)\n"
            f"originals, their warps, and the warps as decoded: {out / 'warps.png'}\n"
        ) + _demo_of_masks(out, device, length)

    return command


def _demo_of_masks(out: Path, device: str | None, length: dict[str, Any]) -> str:
    from .._support import processes
    from ..inputs.demo_scenes import CLASSES, demo_scenes
    from ..report.overlays import save_overlays

    (images, masks), painted, learned = demo_scenes(24), 3, 16
    marks = masks[:painted] + [None] * (learned - painted)
    keywords = length if any(length.values()) else {"steps": 200}
    with redirect_stdout(sys.stderr):
        run = aet_ext.train(
            images[:learned],
            out / "masks",
            masks=marks,
            classes=CLASSES,
            pretrained=False,
            device=device,
            **keywords,
        )
    scores, shown = run.evaluate(images[learned:], masks=masks[learned:], device=device), images[-3:]
    found = run.predict(shown, device=device).masks
    if processes.is_first():
        save_overlays(shown, found, len(CLASSES), out / "masks.png")
    return (
        f"masks of clothing, from {painted} painted images: {scores['mean_iou']:.1%} mean IoU on "
        f"{scores['test_images']} others\nsome of them, and their masks: {out / 'masks.png'}"
    )


def reproduce(parser: ArgumentParser) -> Command:
    """Run what a table of the paper needs, and write our figures beside its own."""
    parser.add_argument("table", metavar="TABLE", help="I to XI, or 1 to 11")
    parser.add_argument(
        "--data",
        type=options.path,
        required=True,
        metavar="ROOT",
        help="the data set, or a folder that holds cifar10, svhn, imagenet or places205",
    )
    parser.add_argument(
        "--out", type=options.path, required=True, metavar="FOLDER", help="give all tables the same one"
    )
    parser.add_argument("--dry-run", action="store_true", help="list the runs, and estimate their time here")
    parser.add_argument("--download", action="store_true", help="fetch CIFAR-10 or SVHN into ROOT first")
    reduced = parser.add_argument_group("a reduced budget")
    reduced.add_argument("--budget", metavar="NAME", help="cpu, gpu, or a .toml file")
    reduced.add_argument("--backbone", metavar="NAME", help="another network for every run, such as small")
    reduced.add_argument("--steps", type=options.positive_int, metavar="N", help="for every run and head")
    reduced.add_argument("--epochs", type=options.positive_float, metavar="N", help="for every run and head")
    reduced.add_argument(
        "--seeds", type=options.positive_int, metavar="N", help="at most N label splits a cell"
    )
    options.add_settings(parser, "training.precision=bfloat16, in every run")
    options.add_device(parser)

    def command(**keywords: Any) -> None:
        aet_ext.reproduce(**keywords)

    return command


def _channels(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*)*", text):
        raise ArgumentTypeError(f"expected numbers from 1 with commas between, such as 4,3,2, got {text!r}")
    return [int(number) for number in text.split(",")]


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)
    if not match:
        raise ArgumentTypeError(f"expected a side such as 64, or HEIGHTxWIDTH such as 48x64, got {text!r}")
    return int(match[1]), int(match[2] or match[1])
