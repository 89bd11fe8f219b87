"""Score a run on labelled images, beside the same network untrained."""

import argparse
import json
from typing import Any

from . import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=_options.path, metavar="RUN")
    parser.add_argument("data", type=_options.path, metavar="DATA")
    parser.add_argument(
        "--protocol",
        metavar="NAME",
        help="knn, linear, classifier, decoding, one of the paper's such as conv, or a .toml file "
        "(default: classifier if the run has one, otherwise knn)",
    )
    _options.add_labels(parser)
    parser.add_argument(
        "--labels-per-class", type=_options.positive_int, metavar="N", help="fit on only N labels a class"
    )
    _options.add_length(parser, "the protocol's own, where it trains a head")
    _options.add_overrides(parser, "k=[1,5,20]")
    _options.add_skip_bad(parser)
    _options.add_device(parser)
    _options.add_json(parser)


def run(options: argparse.Namespace) -> None:
    from .._support import processes
    from .._support.errors import InputError
    from ..config.tables import parse_override, read_preset, with_options
    from ..engine.devices import joined
    from ..evaluation.evaluate import PRESETS, evaluate, make_protocol
    from ..runs.build import method_of
    from ..runs.folder import Run

    stored = Run(options.folder)
    name = options.protocol or ("classifier" if method_of(stored.config).uses_labels else "knn")
    preset = read_preset(name, PRESETS)
    if _options.length(options) and "training" not in preset:
        raise InputError(f"--protocol {name} trains nothing, so it takes no --steps, --epochs or --minutes")
    few = {"labels_per_class": options.labels_per_class} if options.labels_per_class else {}
    settings = with_options(preset, few, _options.length(options), *map(parse_override, options.set))
    protocol = make_protocol(settings)
    with joined(options.device) as device:
        scores = evaluate(
            stored, protocol, options.data, device, labels=options.labels, skip_bad=options.skip_bad
        )
        if processes.is_first():
            print(json.dumps({"protocol": name} | scores) if options.json else _describe(name, scores))


def _describe(name: str, scores: dict[str, Any]) -> str:
    lines = [f"{name} on {scores['test_images']:,} images ({scores['split']})"]
    if "accuracy" in scores:
        lines.append(f"accuracy {scores['accuracy']:.2%}, untrained {scores['untrained_accuracy']:.2%}")
    if len(scores.get("scores", ())) > 1:
        for key, value in scores["scores"].items():
            lines.append(f"  {key}: {value:.2%}, untrained {scores['untrained_scores'][key]:.2%}")
    if unknown := scores.get("unknown_classes"):
        lines.append(f"counted as mistakes, since the run has no such class: {', '.join(unknown)}")
    for key, title in (("corner_error", "corner error"), ("corner_error_of_guessing", "guessing the mean")):
        if key in scores:
            lines.append(f"{title}: mean {scores[key]['mean']:.2f} px, median {scores[key]['median']:.2f} px")
    for level, share in scores.get("coverage", {}).items():
        lines.append(f"the {float(level):.0%} interval holds the truth {share:.1%} of the time")
    return "\n".join(lines)
