"""Scoring a run of masks, only ever on marks that it had not learned."""

from collections.abc import Mapping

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
from .fitted import Fitted
from .holdout import copies_among, thumbnails
from .job import is_student, open_marked
from .scores import headline, mean_iou, scores, tally
from .segmenter import Segmenter, settings_of

_FEW_IMAGES, _REGION = 3, 256  # With fewer, the interval comes from regions of this side.


def own_estimate(run: RunFolder, fitted: Fitted) -> Scores | None:
    """From the marks that training held out, so that no image is needed."""
    if is_student(run.config) or not (count := len(fitted.tallies)):
        return None
    settings, painted = settings_of(run.config), len(fitted.thumbnails)
    where = f"{count:,} held-out " + (f"regions of {painted:,} painted" if fitted.region else "painted")
    where += " image" + "s" * ((painted if fitted.region else count) != 1)
    found = scores(
        fitted.tallies, [run.record.classes[number] for number in settings.learned], fitted.allowance
    )
    return found | {"split": where, "test_images": painted if fitted.region else count, "left_out": {}}


def cautions(run: RunFolder, fitted: Fitted) -> list[str]:
    """What its own estimate cannot show."""
    found = (
        ["strokes avoid edges, so whole masks would score lower"] if settings_of(run.config).strokes else []
    )
    if fitted.region:
        lost = f": leaving one out whole costs it {100 * fitted.allowance:.1f} points, as the interval allows"
        found.append(f"images unlike the painted ones score lower{lost if fitted.allowance >= 0.005 else ''}")
    return found


def verdict(run: RunFolder, fitted: Fitted) -> str:
    if found := own_estimate(run, fitted):
        return "\n".join([f"estimated {headline(found)}", *cautions(run, fitted)])
    if not len(fitted.tallies):
        return "the accuracy is unknown, since no marks could be held out: score it on other masks"
    agreement = mean_iou(fitted.tallies.sum(0))
    return f"it agrees with its teacher to {agreement:.1%} mean IoU, on tiles that it did not learn"


def unlearned(run: RunFolder, inputs: Inputs) -> tuple[dict[Scene, Mask], int, str]:
    """The images that can be scored, how many others have masks that were learned, and their split."""
    name, listing = inputs.catalog.scored() or ("", inputs.catalog.train)
    if not len(listing.annotations.rows):
        return {}, 0, name
    marked = open_marked(inputs, listing.subset(listing.annotations.rows), run.config.images.format())
    learned = set(run.split().labeled.values())
    fair = {scene: mask for scene, mask in marked.items() if mask and scene.digest() not in learned}
    return fair, len(marked) - len(fair), name


def evaluate(run: RunFolder, fitted: Fitted, segmenter: Segmenter, inputs: Inputs) -> Scores:
    fair, learned, split = unlearned(run, inputs)
    if not fair:
        own = messages.either(f"aet evaluate {run.path}", "run.evaluate()")
        raise InputError(
            f"{run.path} has learned every mask of {inputs.title}. Its own estimate is given by: {own}"
            if learned
            else f"no image of {inputs.title} has a mask: give some with {option('masks', ...)}"
        )
    return score_images(run, fitted, tally_images(segmenter, fair), learned, split)


def score_images(
    run: RunFolder, fitted: Fitted, tallies: Mapping[Scene, Tensor], learned: int, split: str
) -> Scores:
    """`tallies` has each image's regions."""
    if not (scored := [each for each in tallies.values() if len(each)]):
        raise InputError("those masks have no labelled pixel where their images have data")
    units = torch.cat(scored) if len(scored) < _FEW_IMAGES else torch.stack([each.sum(0) for each in scored])
    legend, known = run.record.legend, len(fitted.thumbnails)
    assert legend is not None
    found = scores(units[..., legend.used], [legend.classes[number] for number in legend.used])
    pairs = copies_among(
        torch.cat([fitted.thumbnails, thumbnails(list(tallies), run.config.images.channels)])
    )
    copies = len(pairs.rows[(pairs.rows >= known) & (pairs.others < known)].unique())
    if learned:
        messages.warn(f"{learned:,} images are left out, since the run has learned their masks")
    if copies:
        messages.warn(f"{copies:,} scored images are near-copies of painted ones, so the score is too high")
    where = f"{len(scored):,} {split or 'unlearned'} image{'s' * (len(scored) != 1)}"
    left_out = {"learned": learned} if learned else {}
    return found | {"split": where, "test_images": len(scored), "left_out": left_out, "near_copies": copies}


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
