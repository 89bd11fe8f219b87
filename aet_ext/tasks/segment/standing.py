"""How well the quick classifier does while someone paints, and what more strokes may add.

Strokes that mend its mistakes are far harder than the rest of an image. So the user can also give the class
of some spots that are drawn by lot. They need no record: each is a mark of one pixel, at a known place.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from ...heads.intervals import wilson
from ...heads.pixels import PixelClassifier, Pixels
from ...images import Scene, spread
from ...images.windows import NOT_MARKED, Window
from ...inputs.masks import Mask
from ..live import Score, check
from .evidence import allowance_for
from .holdout import hold_out
from .patches import Patch, rows_a_class, sample_patch
from .rounds import held_out_tallies
from .scores import mean_iou, probe, scores
from .segmenter import Segmenter

_SPOTS, _FEWEST_SPOTS, _FEWEST_REGIONS, _COMPARED_TILES = 300, 10, 3, 12

Around = Callable[[PixelClassifier], Segmenter]


def spots(scene: Scene) -> list[tuple[int, int]]:
    """Each one's `(y, x)`, in the order in which they are asked about."""
    lots = np.random.default_rng(zlib.crc32(scene.name.encode(errors="replace")))
    return [(y, x) for y, x in lots.integers((scene.height, scene.width), size=(_SPOTS, 2)).tolist()]


def checked_spots(scene: Scene, mask: Mask) -> list[tuple[int, int]]:
    around = ((spot, mask.read(Window(*spot, 1, 1).grown(1)) != NOT_MARKED) for spot in spots(scene))
    return [spot for spot, is_marked in around if is_marked[1, 1] and is_marked.sum() == 1]


def with_spots_held_out(patch: Patch, checked: Sequence[tuple[int, int]]) -> Patch:
    plane, window = torch.zeros_like(patch.has_data), patch.tile.window
    for y, x in checked:
        if window.top <= y < window.bottom and window.left <= x < window.right:
            plane[y - window.top, x - window.left] = True
    return replace(patch, held_out=plane & (patch.marks[0] != NOT_MARKED))


def on_spots(patches: Sequence[Patch], classes: int, around: Around) -> Score | None:
    """From patches in which only the spots are held out."""
    if sum(int(patch.held_out[patch.core].sum()) for patch in patches) < _FEWEST_SPOTS:
        return None
    if not len(known := (pixels := _sampled(patches, classes))[~pixels.held_out]):
        return None
    ours, earlier = (around(PixelClassifier.fit(each, classes, False)) for each in (known, _half(known)))
    right, true, _ = held_out_tallies(ours, patches, 0).sum((0, 2)).tolist()
    # Too few spots differ to show a trend. The second half of the marks gained at most what it changed.
    some = [patches[row] for row in spread(len(patches), _COMPARED_TILES).tolist()]
    changed = torch.cat([(ours.guess(each)[0][0] != earlier.guess(each)[0][0]).flatten() for each in some])
    basis = f"of the unpainted pixels in the images that you checked, from {true:,.0f} random spots"
    gain = min(float(changed.float().mean()), 1 - right / true) / 2
    return Score("Estimated accuracy", right / true, *wilson(right / true, true), basis, gain)


def on_marks(patches: Sequence[Patch], names: list[str], around: Around) -> Score | None:
    """As training scores its quick classifier."""
    patches, side = hold_out(patches, count := len(names))
    pixels = _sampled(patches, count)
    known, tested = pixels[~pixels.held_out], pixels[pixels.held_out]
    if not (len(known) and len(tested)):
        return None
    tallies = held_out_tallies(around(PixelClassifier.fit(known, count, False)), patches, side)
    if len(tallies) < _FEWEST_REGIONS:
        return None
    found = scores(tallies, names, allowance_for(tallies, side, pixels, False))
    value, (low, high) = found["mean_iou"], found["interval"]
    gain = min(max(0.0, value - mean_iou(probe(_half(known), tested, count, False))), (1 - value) / 2)
    basis = (
        "corrections score too low, and easy strokes too high. For a fair estimate, check "
        f"{_FEWEST_SPOTS} random spots or more"
    )
    return Score("Mean IoU on held-out marks", value, low, high, basis, gain)


def _sampled(patches: Sequence[Patch], classes: int) -> Pixels:
    most, parts = rows_a_class(len(patches), classes), []
    for patch in patches:
        parts.append(sample_patch(patch, most, False, np.random.default_rng(0)))
        check()
    return Pixels.joined(parts)


def _half(pixels: Pixels) -> Pixels:
    """Rows lie in the order of their places, so the first of each class are as if half had been painted."""
    rows = [(pixels.classes == number).nonzero().squeeze(1) for number in pixels.classes.unique()]
    return pixels[torch.cat([each[: (len(each) + 1) // 2] for each in rows])]
