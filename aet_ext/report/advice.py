"""The page's part on what to do next: labels to check, images to label, and what more labels would buy."""

from dataclasses import dataclass, field

import torch

from ..curation.audit import audit
from ..curation.learning_curve import Point, learning_curve, with_twice_the_labels
from ..curation.suggest import suggest
from ..data import ImageSet
from ..data.splits import labeled_rows, spread
from ..evaluation.scored_split import ScoredSplit
from ..inference.feature_space import POOL_SIZE, FeatureSpace, sample
from ..inference.pool_head import Pool
from ..inference.sources import Extractor
from ..models import Model
from .pictures import Card, Picture, pictures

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


def advise(model: Model, splits: list[ImageSet], scored: ScoredSplit | None) -> Advice:
    images = splits[0]
    space = FeatureSpace.of(Extractor(model), images)
    splits = [split.subset(spread(len(split), _MOST_AUDITED)) for split in splits]
    advice = Advice(sum(map(len, splits)))
    findings = audit(space, splits)
    for kind, title in _TITLES.items():
        if found := [each for each in findings if each.finding == kind]:
            shown = []
            for each in found:
                if each.copy_of:
                    shown.append((each.copy_of, ""))
                shown.append((each.path, each.detail))
            advice.suspects[title] = len(found), _cards(splits, shown[:_SHOWN])
    if left := len(images) - len(labeled_rows(images)):
        wanted = suggest(space, images, min(_SHOWN, left))
        advice.to_label = _cards(
            [images], [(each.path, each.predicted and f"perhaps {each.predicted}") for each in wanted]
        )
    if scored is not None:
        advice.curve = _curve(space, images, scored)
        advice.doubled = with_twice_the_labels(advice.curve)
    return advice


def _curve(space: FeatureSpace, images: ImageSet, scored: ScoredSplit) -> list[Point]:
    known = scored.learned if len(scored.learned) else scored.train
    if len(known) > _MOST_LABELS or len(known.labels.unique()) < 2:
        return []
    taken = {*known.names, *scored.test.names}
    rest = torch.tensor([row for row, name in enumerate(images.names) if name not in taken], dtype=torch.long)
    parts = [known, images.subset(sample(rest, POOL_SIZE - len(known)))]
    features = torch.cat([space.features(part) for part in parts if len(part)])
    labels = torch.cat([known.labels, torch.full((len(parts[1]),), -1)])
    test = scored.test.subset(spread(len(scored.test), _MOST_LABELS))
    return learning_curve(Pool(features, len(images.classes)), labels, space.features(test), test.labels)


def _cards(splits: list[ImageSet], wanted: list[tuple[str, str]]) -> list[Card]:
    names = {name for name, _ in wanted}
    shown: dict[str, Picture] = {}
    for split in splits:
        rows = [row for row, name in enumerate(split.names) if name in names]
        shown |= {picture.name: picture for picture in pictures(split.subset(rows))}
    return [Card(shown[name], remark) for name, remark in wanted]
