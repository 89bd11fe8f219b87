"""A label for each image, to a CSV file, from the run's classifier or from a head fitted on examples."""

import codecs
import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import torch
from torch import Tensor

from .._support import messages
from .._support.errors import InputError
from ..data import ImageSet, find_images, load_images
from ..evaluation.linear import Linear
from ..inference.features import apply, pooled_features
from ..models import Model
from ..models.classifier import Classifier
from ..runs.folder import Run
from .inputs import AllImages
from .output import new_file

# What a spreadsheet would evaluate. A signed number is harmless, and a likely class name.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


class Examples(NamedTuple):
    data: Path
    labels: Path | None


class _Head(NamedTuple):
    classes: tuple[str, ...]
    probabilities: Callable[[ImageSet], Iterable[Tensor]]


def predict(
    run: Run,
    path: Path,
    out: Path,
    device: torch.device,
    *,
    examples: Examples | None,
    skip_bad: bool,
    overwrite: bool,
) -> Counter[str]:
    """Writes `path,label,confidence` rows. Returns how often each label was given, in the first process."""
    with new_file(out, overwrite) as file:
        model = run.model_for_use(device)
        if examples:
            head = _fitted_head(model, _load_examples(run, examples, skip_bad))
        elif isinstance(model, Classifier):
            head = _Head(model.classes, lambda images: apply(model.predict, images, device))
        else:
            raise InputError(
                f"{run.folder} has no classifier, so give some labelled images to fit one on: "
                "--examples DATA with class folders, or --labels FILE"
            )
        images = AllImages.load(run, path, skip_bad=skip_bad)
        answers = _answers(images.map(head.probabilities), head.classes)
        if file is None:
            deque(answers, maxlen=0)
            return Counter()
        return _write_table(file, images.names(), answers)


def _load_examples(run: Run, examples: Examples, skip_bad: bool) -> ImageSet:
    catalog = find_images(*examples)
    messages.note(f"examples in {examples.data}: {catalog.layout}")
    labeled = catalog.train.subset(catalog.train.labels >= 0)
    images = load_images(labeled, run.config.images.format(), skip_bad=skip_bad)
    classes = len(images.labels.unique())
    splits = " (test and val are never fitted on)" if catalog.test or catalog.val else ""
    if classes < 2:
        raise InputError(
            f"{examples.data} has labelled examples of fewer than two classes{splits}: "
            "use class folders, or --labels FILE"
        )
    messages.note(f"fitting a linear head on {len(images):,} examples of {classes:,} classes{splits}")
    return images


def _fitted_head(model: Model, examples: ImageSet) -> _Head:
    logits = Linear().fit(model, examples)
    return _Head(
        examples.classes, lambda images: (logits(part).softmax(1) for part in pooled_features(model, images))
    )


def _answers(batches: Iterable[Tensor], classes: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    for probabilities in batches:
        if not probabilities.isfinite().all():
            raise InputError("the model's probabilities are not finite")
        confidence, numbers = probabilities.max(1)
        yield from zip((classes[number] for number in numbers.tolist()), confidence.tolist(), strict=True)


def _write_table(file: BinaryIO, names: Iterable[str], answers: Iterable[tuple[str, float]]) -> Counter[str]:
    table = csv.writer(codecs.getwriter("utf-8")(file))
    table.writerow(["path", "label", "confidence"])
    counts: Counter[str] = Counter()
    for name, (label, confidence) in zip(names, answers, strict=True):
        # With "./" before it, a path is text to a spreadsheet and still opens the same file.
        table.writerow([_as_text(name, "./"), _as_text(label, "'"), f"{confidence:.4f}"])
        counts[label] += 1
    return counts


def _as_text(cell: str, guard: str) -> str:
    return guard + cell if _FORMULA.match(cell) else cell
