"""A forest on multiscale filters, as ilastik has; and boosting on those and DINOv2's features, as Convpaint.

Each is tuned for each set, on the masks of six more training images, which our own recipe never gets.
They are scored on a random 400,000 pixels of the whole test images, since they are slow.
"""

import itertools
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import jaccard_score

from aet_ext.config.tables import merge
from aet_ext.features.canvas import Canvas, Scaling
from aet_ext.images import open_scenes
from aet_ext.inputs.inputs import Given
from aet_ext.tasks.plan.request import DEFAULT_NETWORK
from aet_ext.tasks.segment import evidence, plan

from .marks import NOT_MARKED, class_count, mask_of, painted, write_marks

_TESTED, _LEARNED, _VALIDATION_IMAGES = 400_000, 36_000, 6
_FILTERS = {"sigma_min": 0.7, "sigma_max": 16, "num_sigma": 5, "channel_axis": 2, "workers": 1}


class Rows(NamedTuple):
    filters: np.ndarray
    by_own_contrast: np.ndarray
    features: np.ndarray
    classes: np.ndarray


class Tuning(NamedTuple):
    own_contrast: bool
    evening: float  # A class's pixels weigh its area to the minus this.


def filters_of(image: np.ndarray) -> np.ndarray:
    return multiscale_basic_features(np.atleast_3d(image).astype(np.float32) / 255, **_FILTERS)


def forest() -> Any:
    return RandomForestClassifier(50, min_samples_leaf=3, random_state=0)


def boosting() -> Any:
    return HistGradientBoostingClassifier(max_features=0.3, random_state=0)


class Peers:
    def __init__(self, root: Path, out: Path) -> None:
        self.root, self.out, self.count = root, out, class_count(root)
        given = merge(plan.default_settings(frozen=True), {"pretrained": {"name": DEFAULT_NETWORK}})
        self.plan = plan.new_plan(given, Given(root / "train/images").find().train, torch.device("cpu"))
        plan.choose_reading(self.plan)
        # The same tokens as ours, by their 64 principal components.
        self.dense = plan.choose_pretrained(self.plan, may_do_without=False)
        evidence.fit_features(self.dense, self._canvases(sorted((root / "train/images").iterdir())), (), None)

    def scores(self, draws: list[int], kinds: list[str]) -> Iterator[dict[str, Any]]:
        tested = self._sampled(sorted((self.root / "test/images").iterdir()), _TESTED)
        others = [
            each
            for each in sorted((self.root / "train/images").iterdir())
            if each not in painted(self.root, 0)
        ]
        validation = self._sampled(
            others[:: max(1, len(others) // _VALIDATION_IMAGES)][:_VALIDATION_IMAGES], _TESTED // 8
        )
        marked = cache(self._marked)
        for kind, peer in itertools.product(kinds, (forest, boosting)):
            third = Rows(*(each[::3] for each in marked(0, kind)))
            tunings = itertools.starmap(Tuning, itertools.product((False, True), (0, 0.5, 1)))
            best = max(tunings, key=lambda tuning: self._iou(peer, tuning, third, validation).mean())
            for draw in draws:
                iou = self._iou(peer, best, marked(draw, kind), tested)
                variant = peer.__name__ + "-strokes" * (kind == "strokes")
                yield {
                    "variant": variant,
                    "draw": draw,
                    "mean_iou": iou.mean(),
                    "iou": iou.tolist(),
                    "tuning": best,
                }

    def _iou(self, peer: Any, tuning: Tuning, learned: Rows, tested: Rows) -> np.ndarray:
        def table(rows: Rows) -> np.ndarray:
            filters = rows.by_own_contrast if tuning.own_contrast else rows.filters
            return filters if peer is forest else np.hstack([filters, rows.features])

        weights = np.bincount(learned.classes)[learned.classes] ** -float(tuning.evening)
        answers = peer().fit(table(learned), learned.classes, weights / weights.mean()).predict(table(tested))
        return jaccard_score(tested.classes, answers, labels=range(self.count), average=None)

    def _marked(self, draw: int, kind: str) -> Rows:
        folder, images = write_marks(self.root, draw, kind, self.out / "marks"), painted(self.root, draw)
        return self._sampled(
            images, _LEARNED, [np.array(Image.open(folder / f"{each.stem}.png")) for each in images]
        )

    def _sampled(self, images: list[Path], count: int, masks: list[np.ndarray] | None = None) -> Rows:
        masks = masks or list(map(mask_of, images))
        share, parts = count / sum((mask != NOT_MARKED).sum() for mask in masks), []
        for image, mask, canvas in zip(images, masks, self._canvases(images), strict=True):
            lots = np.random.default_rng(zlib.crc32(image.name.encode())).random(mask.shape)
            y, x = np.nonzero((mask != NOT_MARKED) & (lots < share))
            pixels = np.asarray(Image.open(image))
            filters = filters_of(pixels)[y, x]
            # Every fourth filter is a blur, and the rest are differences.
            own = (filters - np.median(pixels) / 255 * (np.arange(filters.shape[1]) % 4 == 0)) / (
                pixels.std() / 255
            )
            points = (
                2
                * torch.tensor(
                    np.stack([(x + 0.5) / canvas.window.width, (y + 0.5) / canvas.window.height], 1)
                )
                - 1
            )
            maps = self.dense.of_window(canvas, canvas.window)[None]
            features = F.grid_sample(
                maps, points[None, None].float(), padding_mode="border", align_corners=False
            )
            parts.append((filters, own, features[0, :, 0].T.numpy(), mask[y, x]))
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def _canvases(self, images: list[Path]) -> list[Canvas]:
        scenes = open_scenes(Given(images).find().train, self.plan.config.images.format())
        return [Canvas(scene, 1, Scaling((0.0,), (1.0,))) for scene in scenes]
