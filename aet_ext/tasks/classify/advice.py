"""The page's part on what to do next: labels to check, images to label, and what more labels would buy."""

from dataclasses import dataclass, field

import torch

from ...config.schema import POOL_SIZE
from ...features.space import FeatureSpace, scrambled
from ...heads.pool import Pool
from ...images import spread
from ...inputs.annotations import Examples
from ...predictor import Predictor
from ...protocols.scored_split import ScoredSplit
from ...report.pictures import Card, Picture, pictures
from .audit import audit
from .learning_curve import Point, learning_curve, with_twice_the_labels
from .suggest import suggest

_SHOWN, _MOST_AUDITED, _MOST_LABELS = 12, 20_000, 5000
_TITLES = {"label": "Doubtful labels", "duplicate": "Near-copies", "outlier": "Outliers"}


@dataclass
class Advice:
    """`suspects` has, by title, how many were found and the first few."""

    audited: int
    suspects: dict[str, tuple[int, list[Card]]] = field(default_factory=dict)
    to_label: list[Card] = field(default_factory=list)
    curve: list[Point] = field(default_factory=list)
    doubled: float | None = None


def advise(predictor: Predictor, splits: list[Examples], scored: ScoredSplit | None) -> Advice:
    examples = splits[0]
    space = predictor.space_for(examples.images)
    splits = [split.subset(spread(len(split), _MOST_AUDITED)) for split in splits]
    advice = Advice(sum(map(len, splits)))
    findings = audit(predictor.networks, space, splits)
    for kind, title in _TITLES.items():
        if found := [each for each in findings if each.finding == kind]:
            shown = []
            for each in found:
                if each.copy_of:
                    shown.append((each.copy_of, ""))
                shown.append((each.path, each.detail))
            advice.suspects[title] = len(found), _cards(splits, shown[:_SHOWN])
    if left := len(examples) - len(examples.annotations.rows):
        wanted = suggest(space, examples, min(_SHOWN, left))
        advice.to_label = _cards(
            [examples], [(each.path, each.predicted and f"perhaps {each.predicted}") for each in wanted]
        )
    if scored is not None:
        advice.curve = _curve(space, examples, scored)
        advice.doubled = with_twice_the_labels(advice.curve)
    return advice


def _curve(space: FeatureSpace, examples: Examples, scored: ScoredSplit) -> list[Point]:
    known = scored.learned or scored.train
    known = known.subset(~known.images.copies_of(scored.test.images))
    if len(known) > _MOST_LABELS or known.annotations.class_count < 2:
        return []
    taken = {*known.images.names, *scored.test.images.names}
    rest = torch.tensor(
        [row for row, name in enumerate(examples.images.names) if name not in taken], dtype=torch.long
    )
    parts = [known, examples.subset(scrambled(rest, POOL_SIZE - len(known)))]
    features = torch.cat([space.of(part.images) for part in parts if len(part)])
    labels = torch.cat([known.labels, torch.full((len(parts[1]),), -1)])
    test = scored.test.subset(spread(len(scored.test), _MOST_LABELS))
    return learning_curve(Pool(features, len(examples.classes)), labels, space.of(test.images), test.labels)


def _cards(splits: list[Examples], wanted: list[tuple[str, str]]) -> list[Card]:
    names = {name for name, _ in wanted}
    shown: dict[str, Picture] = {}
    for split in splits:
        rows = [row for row, name in enumerate(split.images.names) if name in names]
        shown |= {picture.name: picture for picture in pictures(split.subset(rows))}
    return [Card(shown[name], remark) for name, remark in wanted]
