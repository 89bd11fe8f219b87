"""IoU and Dice with their intervals, from a tally of each image or region."""

from typing import Any

import torch
from torch import Tensor

from ...heads.pixels import PixelClassifier, Pixels
from ...images.windows import NOT_MARKED
from ...protocols.metrics import between
from ...protocols.protocol import Scores

# Units that all score alike do not show that the next would: it may differ by this much.
_UNSEEN = 0.25


def tally(truth: Tensor, answers: Tensor, classes: int, weights: Tensor | None = None) -> Tensor:
    """`3 x classes`: the pixels that are right, that have each class, and that were given it."""
    known = (truth != NOT_MARKED) & (answers != NOT_MARKED)
    pairs = truth[known].int() * classes + answers[known]
    table = pairs.bincount(None if weights is None else weights[known], classes**2).view(classes, -1).double()
    return torch.stack([table.diagonal(), table.sum(1), table.sum(0)])


def iou(tallies: Tensor) -> Tensor:
    """Of `... x 3 x classes`. It is NaN for a class that no marked pixel has."""
    right, true, given = tallies.unbind(-2)
    return torch.where(true > 0, right / (true + given - right), torch.nan)


def mean_iou(tallies: Tensor) -> float:
    return float(iou(tallies).nanmean())


def probe(learned: Pixels, tested: Pixels, classes: int, oriented: bool) -> Tensor:
    """The quick classifier's tally. A class with nothing to learn from is not asked for."""
    if not (len(learned) and len(tested := tested[torch.isin(tested.classes, learned.classes)])):
        return torch.zeros(3, classes, dtype=torch.float64)
    answers = PixelClassifier.fit(learned, classes, oriented).classes_of(tested)
    return tally(tested.classes, answers, classes, tested.weights)


def scores(tallies: Tensor, names: list[str], allowance: float = 0.0) -> Scores:
    """From `units x 3 x classes`. Intervals are the jackknife's, with their lower ends less `allowance`."""
    from scipy.special import stdtrit

    def figures(sums: Tensor) -> Tensor:
        by_class = iou(sums)
        return torch.cat([by_class.nanmean(-1, keepdim=True), by_class], -1)

    total, count = tallies.sum(0), len(tallies)
    found, without_each = figures(total), figures(total - tallies)
    variance = (count - 1) * (without_each - without_each.nanmean(0)).square().nanmean(0)
    # One image or region says nothing of how others differ, and few say little.
    having = torch.cat([torch.tensor([count]), (tallies[:, 1] > 0).sum(0)])
    reach = (torch.from_numpy(stdtrit((having - 1).double().numpy(), 0.95)) * variance.sqrt()).nan_to_num(1.0)
    reach = torch.maximum(reach, _UNSEEN / having).clamp(max=1)
    reach[0] = max(reach[0], (having == 1).sum() / (having[1:] > 0).sum())
    ends = torch.stack([found - reach - allowance, found + reach], 1).clamp(0, 1).tolist()
    scored = {name: place for place, name in enumerate(names, 1) if total[1, place - 1]}
    return {
        "mean_iou": float(found[0]),
        "interval": ends[0],
        "iou": {name: float(found[place]) for name, place in scored.items()},
        "iou_intervals": {name: ends[place] for name, place in scored.items()},
        "dice": {name: float(2 * found[place] / (1 + found[place])) for name, place in scored.items()},
        "pixel_accuracy": float(total[0].sum() / total[1].sum()),
        "test_pixels": int(total[1].sum()),
        "unscored_classes": [name for name in names if name not in scored],
    }


def headline(found: Scores) -> str:
    line = (
        f"mean IoU {found['mean_iou']:.1%} (90% interval {between(*found['interval'])}), on {found['split']}"
    )
    unscored = found["unscored_classes"]
    return line + (f"\nthat leaves out {', '.join(unscored)}, which no scored mark has" if unscored else "")


def describe(found: dict[str, Any]) -> str:
    width = max(map(len, found["iou"]))
    rows = (
        f"  {name:<{width}}  IoU {value:6.1%} ({between(*found['iou_intervals'][name])}), "
        f"Dice {found['dice'][name]:.1%}"
        for name, value in found["iou"].items()
    )
    return "\n".join([headline(found), *rows, f"pixel accuracy {found['pixel_accuracy']:.1%}"])
