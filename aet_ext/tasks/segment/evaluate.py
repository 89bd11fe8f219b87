"""Scoring a run of masks, only ever on marks that it had not learned."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._support import messages, processes
from ..._support.errors import InputError
from ..._support.messages import option
from ...images import Scene
from ...images.windows import NOT_MARKED, Window
from ...inputs.inputs import Inputs
from ...inputs.masks import Mask
from ...protocols.protocol import Scores
from ...runs.folder import RunFolder
from .fitted import Fitted, number_of, pixel_side
from .holdout import copies_among, thumbnails
from .job import is_student, open_marked
from .scores import headline, mean_iou, scores, tally
from .segmenter import Segmenter, settings_of

_REGION = 256  # The side of the parts that the interval of a single image comes from.
_REASONS = {
    "learned": "the run has learned their masks",
    "near_copies": "they are near-copies of painted ones",
}


def own_estimate(run: RunFolder, fitted: Fitted) -> Scores | None:
    """From the marks that training held out, so that no image is needed."""
    if is_student(run.config) or not (count := len(fitted.tallies)):
        return None
    settings, painted = settings_of(run.config), len(fitted.thumbnails)
    where = f"{count:,} held-out " + (f"regions of {painted:,} painted" if fitted.region else "painted")
    where += " image" + "s" * ((painted if fitted.region else count) != 1)
    where = f"the strokes in {where}" if settings.strokes else where
    tallies = fitted.tallies.new_zeros(count, 3, len(run.record.classes))
    tallies[..., list(settings.learned)] = fitted.tallies
    found = _by_name(run, tallies, fitted.allowance)
    return found | {"split": where, "test_images": painted if fitted.region else count, "left_out": {}}


def cautions(run: RunFolder, fitted: Fitted) -> list[str]:
    """What its own estimate cannot show."""
    found = (
        ["strokes are not typical pixels, so whole masks may score far otherwise"]
        if settings_of(run.config).strokes
        else []
    )
    if fitted.region:
        lost = f": leaving one out whole costs it {100 * fitted.allowance:.1f} points, as the interval allows"
        found.append(f"images unlike the painted ones score lower{lost if fitted.allowance >= 0.005 else ''}")
    return found


def verdict(run: RunFolder, fitted: Fitted) -> str:
    if found := own_estimate(run, fitted):
        return "\n".join([f"estimated {headline(found)}", *cautions(run, fitted)])
    if not len(fitted.tallies):
        return "the accuracy is unknown, since too little could be held out: score it on other masks"
    agreement = mean_iou(fitted.tallies.sum(0))
    return f"it agrees with its teacher to {agreement:.1%} mean IoU, on tiles that it did not learn"


class Unlearned(NamedTuple):
    masks: dict[Scene, Mask]
    left_out: dict[str, int]  # How many other images have masks, by the reason.
    split: str

    def omissions(self) -> list[str]:
        return [
            f"{count:,} images are left out, since {_REASONS[key]}" for key, count in self.left_out.items()
        ]


def unlearned(run: RunFolder, fitted: Fitted, inputs: Inputs) -> Unlearned:
    """Of a painted image, only marks outside the tiles that were learned count."""
    name, listing = inputs.catalog.scored() or ("", inputs.catalog.train)
    if not len(listing.annotations.rows):
        return Unlearned({}, {}, name)
    marked = open_marked(inputs, listing.subset(listing.annotations.rows), run.config.images.format())
    pictures, known = thumbnails(list(marked), run.config.images.channels), len(fitted.thumbnails)
    pairs = copies_among(torch.cat([fitted.thumbnails, pictures]))
    copies = set((pairs.rows[pairs.others < known] - known).tolist())
    found = Unlearned({}, {}, name)
    for row, (scene, mask) in enumerate(marked.items()):
        assert mask is not None
        reason = "near_copies" if row in copies else ""
        if windows := fitted.windows[fitted.windows[:, 0] == number_of(scene), 1:].tolist():
            mask = _Outside(mask, [Window(*each) for each in windows])
            parts = Window(0, 0, mask.height, mask.width).split(_REGION, mask.width)
            reason = "" if any((mask.read(part) != NOT_MARKED).any() for part in parts) else "learned"
        if reason:
            found.left_out[reason] = found.left_out.get(reason, 0) + 1
        else:
            found.masks[scene] = mask
    return found


def evaluate(run: RunFolder, fitted: Fitted, segmenter: Segmenter, inputs: Inputs) -> Scores:
    fair = unlearned(run, fitted, inputs)
    if not fair.masks:
        own = messages.either(f"aet evaluate {run.path}", "run.evaluate()")
        raise InputError(
            f"{run.path} has learned every mask of {inputs.title}. Its own estimate is given by: {own}"
            if fair.left_out
            else f"no image of {inputs.title} has a mask: give some with {option('masks', ...)}"
        )
    for omission in fair.omissions():
        messages.warn(omission)
    warn_of_another_scale(fitted, fair.masks)
    return score_images(run, fair, tally_images(segmenter, fair.masks))


def warn_of_another_scale(fitted: Fitted, scenes: Iterable[Scene]) -> None:
    if (own := fitted.pixel_side) and (side := pixel_side(scenes)) and not 0.75 < side / own < 1 / 0.75:
        messages.warn(
            f"these images' pixels are {side / own:.3g} times as wide as those of the painted ones, so the "
            "masks are less accurate: resample them, or paint some of them too"
        )


def score_images(run: RunFolder, fair: Unlearned, tallies: Mapping[Scene, Tensor]) -> Scores:
    """`tallies` has each image's regions."""
    if not (scored := [each for each in tallies.values() if len(each)]):
        raise InputError("those masks have no labelled pixel where their images have data")
    if len(scored) == 1:
        units, where = scored[0], "the unlearned regions of one image, which says nothing of others"
    else:
        units, where = (
            torch.stack([each.sum(0) for each in scored]),
            f"{len(scored):,} {fair.split or 'unlearned'} images",
        )
    return _by_name(run, units) | {"split": where, "test_images": len(scored), "left_out": fair.left_out}


def _by_name(run: RunFolder, tallies: Tensor, allowance: float = 0.0) -> Scores:
    legend = run.record.legend
    assert legend is not None
    return scores(tallies[..., legend.used], [legend.classes[number] for number in legend.used], allowance)


def tally_images(segmenter: Segmenter, marked: Mapping[Scene, Mask]) -> dict[Scene, Tensor]:
    """`regions x 3 x classes` for each. Processes share the images."""
    scenes = list(marked)
    own = scenes[processes.rank() :: processes.count()]

    def work() -> list[Tensor]:
        with messages.progress("scoring", len(own), "image", delay=2, leave=False, iterable=own) as bar:
            return [_tally_image(segmenter, scene, marked[scene]) for scene in bar]

    shares = processes.from_each(work)
    return {scene: shares[row % len(shares)][row // len(shares)] for row, scene in enumerate(scenes)}


def _tally_image(segmenter: Segmenter, scene: Scene, mask: Mask) -> Tensor:
    canvas, count, found = segmenter.canvas(scene), len(segmenter.classes), []
    for block in segmenter.blocks(canvas):
        if ((truth := torch.from_numpy(mask.read(block))) != NOT_MARKED).any():
            answers = torch.from_numpy(segmenter.answer(canvas, block).classes)
            regions = Window(0, 0, *block[2:]).split(_REGION, _REGION)
            found += [tally(truth[each.slices], answers[each.slices], count) for each in regions]
    tallies = torch.stack(found) if found else torch.zeros(0, 3, count, dtype=torch.float64)
    return tallies[tallies.flatten(1).any(1)]


class _Outside(Mask):
    """A mask with nothing labelled in some windows."""

    def __init__(self, mask: Mask, windows: list[Window]) -> None:
        self.name, self.height, self.width, self.has_objects = mask.name, mask.height, mask.width, False
        self._mask, self._windows = mask, windows

    def digest(self) -> str:
        return self._mask.digest()

    def _classes(self, window: Window) -> np.ndarray:
        classes = self._mask.read(window)
        for each in self._windows:
            classes[each.clipped(window).within(window).slices] = NOT_MARKED
        return classes

    def _objects(self, window: Window) -> np.ndarray:
        return np.zeros(window[2:], np.int32)
