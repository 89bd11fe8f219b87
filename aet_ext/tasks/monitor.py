"""Signs that training is working. A falling transformation loss is not one."""

import math

import torch

from .._support.messages import option
from ..features.networks import Networks
from ..features.own import POOL, LayerFeatures
from ..heads.intervals import wilson
from ..images import spread
from ..inputs.annotations import Examples
from ..inputs.splits import Split
from ..models import Model
from ..models.orientation import TURNS
from ..protocols.decoding import corner_errors, decodes_warps
from ..training.checkpoints import Metrics

_RANK_IMAGES, _BANK_IMAGES, _DECODED_IMAGES = 512, 4000, 128
_MOST_TIMES, _ENOUGH_IMAGES, _FEWEST_IMAGES = 5, 2000, 32
# Encoding an image costs at most a third of training on it. The free pixels take about a second.
_SHARE_OF_WORK, _FREE_PIXELS = 0.2, 2**22
_ENOUGH_TO_JUDGE = 200
# Features have collapsed when they keep less than this share of the untrained network's effective rank.
_COLLAPSED = 0.1
# Images have no "up" if, after this many steps, the loss on their turns is still near that of guessing.
_STEPS_TO_FIND_UP, _GUESSING = 500, 0.95 * math.log(TURNS)
# An untrained decoder answers about as a guess does, so by chance it is often a little closer.
_NEAR_A_GUESS = 0.9


class Monitor:
    """Watches the features' rank, and any decoded warps. A task's subclass scores `queries` too.

    It takes fewer of the images, and then measures less often, to stay a small part of the `work`: the number
    of images that training steps through.
    """

    def __init__(self, networks: Networks, examples: Examples, split: Split, work: int) -> None:
        self.config, seen = networks.config, examples.subset(split.seen)
        untrained, form = networks.untrained(seen.images), seen.images.format
        allowed = max(_SHARE_OF_WORK * work, _FREE_PIXELS / (form.height * form.width))
        allowed /= 1 + untrained.orienting_passes
        bank, queries = examples.subset(split.labeled), examples.subset(split.monitor)
        wanted = min(len(seen), _RANK_IMAGES) + self.cost(
            untrained, min(len(bank), _BANK_IMAGES), len(queries)
        )
        # The untrained network takes one turn.
        self.times = min(_MOST_TIMES, max(1, int(allowed / min(wanted, _ENOUGH_IMAGES)) - 1))
        share = min(1, allowed / (self.times + 1) / wanted)

        def part(whole: Examples, most: int) -> Examples:
            return whole.subset(spread(len(whole), max(_FEWEST_IMAGES, round(share * min(most, len(whole))))))

        self.sample, self.bank = part(seen, _RANK_IMAGES).images, part(bank, _BANK_IMAGES)
        self.queries = part(queries, len(queries))
        self.baseline = {f"untrained_{name}": value for name, value in self.score_features(untrained).items()}

    def cost(self, network: Model, bank: int, queries: int) -> int:
        """How many images a subclass would encode for one measurement."""
        return 0

    def score_features(self, network: Model) -> Metrics:
        """These are set beside the untrained network's."""
        return {"rank": effective_rank(LayerFeatures(network, pool=POOL).of(self.sample))}

    def measure(self, network: Model) -> Metrics:
        row = self.score_features(network) | self.baseline | {"validation_images": len(self.queries)}
        if decodes_warps(network):
            decoded = corner_errors(network, self.sample.sample(_DECODED_IMAGES))
            row |= {name: decoded[name]["median"] for name in ("corner_error", "corner_error_of_guessing")}
        return row


def effective_rank(features: torch.Tensor) -> float:
    """The exponential of the entropy of the centred features' singular values (Roy and Vetterli, 2007)."""
    values = torch.linalg.svdvals(features - features.mean(0))
    if values.sum() <= 1e-6 * features.norm():
        return 0.0
    return math.exp(torch.special.entr(values / values.sum()).sum())


def describe_measurement(row: Metrics) -> str:
    def with_interval(key: str) -> str:
        low, high = wilson(row[key], row.get("validation_images", 0))
        return f"{row[key]:.1%} [{low:.0%}, {high:.0%}]"

    parts = [f"feature rank {row['rank']:.0f} (untrained {row['untrained_rank']:.0f})"]
    if "knn" in row:
        parts.insert(0, f"validation kNN {with_interval('knn')} (untrained {row['untrained_knn']:.1%})")
    if "accuracy" in row:
        parts.insert(0, f"validation accuracy {with_interval('accuracy')}")
    if "corner_error" in row:
        parts.append(
            f"corner error {row['corner_error']:.1f} pixels (guessing {row['corner_error_of_guessing']:.1f})"
        )
    return ", ".join(parts)


def last_measurement(rows: list[Metrics]) -> Metrics | None:
    return next((row for row in reversed(rows) if "rank" in row), None)


def verdicts(row: Metrics, method: type[Model]) -> list[str]:
    """What a user must be told about a run's last measurement."""
    found = []
    if row["rank"] <= _COLLAPSED * row["untrained_rank"]:
        found.append("The features have collapsed: they barely tell images apart. Try lower learning rates.")
    if "corner_error" in row and not row["corner_error"] < _NEAR_A_GUESS * row["corner_error_of_guessing"]:
        found.append(
            "The decoded warps are no better than a guess, so do not rely on them. Train for longer."
        )
    no_up = option("upright", False)
    if row.get(method.turn_term or "", 0) > _GUESSING and row["step"] >= _STEPS_TO_FIND_UP:
        found.append(f"The network cannot tell which way up these images are. Train again with {no_up}.")
    if "knn" not in row or row["knn"] > row["untrained_knn"]:
        return found
    if (count := row["validation_images"]) < _ENOUGH_TO_JUDGE:
        # Twice the largest standard error that a fraction of `count` can have.
        advice = f"But on {count} validation images either can be {100 / math.sqrt(count):.0f} points off."
    elif method.turn_term in row:
        advice = f"Train for longer or, if the images have no natural orientation, with {no_up}."
    else:
        advice = f"Train for longer, or with another {option('method')} or {option('backbone')}."
    return [*found, f"Training has not helped validation kNN: the untrained network does as well. {advice}"]
