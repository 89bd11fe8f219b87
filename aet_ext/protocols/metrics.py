"""What is said of a classifier's answers, beside its accuracy."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..heads.calibration import calibration_error, reliability
from ..heads.intervals import share_and_worth, wilson
from ..inputs.annotations import Annotations

_CLASSES_SHOWN = 20


def classification_scores(
    probabilities: Iterable[Tensor], classes: Sequence[str], test: Annotations
) -> dict[str, Any]:
    """`probabilities` has batches with a column for each of `classes`, which match the images' by name."""
    confidence, numbers = (
        torch.cat(column).cpu() for column in zip(*(batch.max(1) for batch in probabilities), strict=True)
    )
    as_theirs = {name: number for number, name in enumerate(test.classes)}
    predicted = torch.tensor([as_theirs.get(name, -1) for name in classes])[numbers]
    right = predicted == test.labels
    sizes = test.labels.bincount()
    present = sizes.nonzero().squeeze(1).tolist()
    recall = (test.labels.bincount(right.double()) / sizes)[present]
    bins, given = reliability(confidence, right), set(predicted.tolist())

    def interval(rows: Tensor | slice, weights: Tensor | None = None) -> list[float]:
        groups = None if test.groups is None else test.groups[rows]
        return list(wilson(*share_and_worth(right[rows], groups, weights)))

    return {
        "accuracy": right.double().mean().item(),
        "interval": interval(slice(None)),
        "balanced_accuracy": recall.mean().item(),
        "balanced_interval": interval(slice(None), 1 / sizes[test.labels]),
        "majority_accuracy": int(sizes.max()) / len(right),
        "recall_intervals": {test.classes[label]: interval(test.labels == label) for label in present},
        "recall": {test.classes[label]: value for label, value in zip(present, recall.tolist(), strict=True)},
        "class_sizes": {test.classes[label]: int(sizes[label]) for label in present},
        "never_predicted": [test.classes[label] for label in present if label not in given],
        "calibration_error": calibration_error(bins),
        "reliability": [each._asdict() for each in bins],
    }


def omissions(scores: dict[str, Any]) -> list[str]:
    return [
        f"Left out of the score: {count:,} images {reason}." for reason, count in scores["left_out"].items()
    ]


def cautions(scores: dict[str, Any]) -> list[str]:
    """What a reader of the accuracy alone would miss, as sentences."""

    def names(key: str) -> str:
        listed = scores[key]
        return ", ".join(listed[:10]) + (f" and {len(listed) - 10:,} more" if len(listed) > 10 else "")

    found = []
    if "accuracy_on_labels" in scores:
        found.append(
            "The labels are not typical of the folder, so the accuracy is an estimate for the folder. The "
            f"other figures are of the labels themselves, of which {scores['accuracy_on_labels']:.1%} came "
            "out right."
        )
    on_labels = scores.get("accuracy_on_labels", scores.get("accuracy", 0))
    if scores.get("majority_accuracy", -1) >= on_labels and len(scores["recall"]) > 1:
        found.append("The accuracy is no better than always naming the largest class.")
    if scores.get("never_predicted"):
        found.append(f"Never predicted: {names('never_predicted')}.")
    if scores.get("unknown_classes"):
        found.append(f"Counted as mistakes, since the run has no such class: {names('unknown_classes')}.")
    if scores.get("unscored_classes"):
        found.append(
            f"No scored image is of these classes, so nothing is known of them: {names('unscored_classes')}."
        )
    if copies := scores.get("near_copies"):
        found.append(
            f"{copies:,} of the {scores['test_images']:,} scored images are near-copies of labelled training "
            "images, so the score flatters. An audit lists them."
        )
    return found


def between(low: float, high: float) -> str:
    return f"{low:.1%} to {high:.1%}"


def describe_scores(scores: dict[str, Any]) -> str:
    if not scores["test_images"]:
        return f"the accuracy lies anywhere from {between(*scores['interval'])}"
    lines = [f"{scores['protocol']} on {scores['test_images']:,} images ({scores['split']})"]
    if "accuracy" in scores:
        # A classifier with random weights is no rival.
        baselines = {"labels alone": "labels_only_accuracy", "largest class": "majority_accuracy"}
        if scores["train_images"]:
            baselines = {"untrained": "untrained_accuracy"} | baselines
        beside = (f"{name} {scores[key]:.2%}" for name, key in baselines.items() if key in scores)
        own = f"accuracy {scores['accuracy']:.2%} (90% interval {between(*scores['interval'])})"
        lines.append(", ".join([own, *beside]))
        lines.append(
            f"balanced accuracy {scores['balanced_accuracy']:.2%} ({between(*scores['balanced_interval'])}), "
            f"calibration error {scores['calibration_error']:.3f}"
        )
        recall = sorted(scores["recall"].items(), key=lambda item: item[1])
        lines.append("recall by class, lowest first:")
        lines += [
            f"{value:>9.1%}  {name} ({between(*scores['recall_intervals'][name])}, "
            f"from {scores['class_sizes'][name]:,})"
            for name, value in recall[:_CLASSES_SHOWN]
        ]
    if len(scores.get("scores", ())) > 1:
        for key, value in scores["scores"].items():
            lines.append(f"  {key}: {value:.2%}, untrained {scores['untrained_scores'][key]:.2%}")
    for key, title in (("corner_error", "corner error"), ("corner_error_of_guessing", "guessing the mean")):
        if key in scores:
            lines.append(f"{title}: mean {scores[key]['mean']:.2f} px, median {scores[key]['median']:.2f} px")
    for level, share in scores.get("coverage", {}).items():
        lines.append(f"the {float(level):.0%} interval holds the truth {share:.1%} of the time")
    return "\n".join(lines)
