"""The report's part for masks: scores, and overlays of the worst, the painted and the least sure images."""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from ...export.masks import palette
from ...features.canvas import Canvas
from ...images import Scene
from ...images.windows import Window
from ...inputs.inputs import Inputs
from ...inputs.masks import Mask
from ...protocols.protocol import Scores
from ...report.overlays import overlay
from ...report.page import Sections
from ...report.pictures import data_uri
from ...runs.folder import RunFolder
from .curate import Look, looks
from .evaluate import cautions, own_estimate, score_images, tally_images, unlearned
from .fitted import Fitted
from .job import open_marked
from .patches import count_marks
from .scores import mean_iou
from .segmenter import Segmenter

_TEMPLATE = Path(__file__).with_name("report.html")
_SHOWN, _LOOKED_AT = 4, 24
_SIDE = 512  # Of the part of a canvas that is shown.


@dataclass(frozen=True)
class Row:
    name: str
    remark: str
    pictures: dict[str, str]  # By caption.


@dataclass(kw_only=True)
class MaskSections(Sections):
    template: Path = _TEMPLATE
    scores: Scores | None = None
    colours: dict[str, str] = field(default_factory=dict)
    galleries: dict[str, list[Row]] = field(default_factory=dict)


def examine(run: RunFolder, fitted: Fitted, segmenter: Segmenter, inputs: Inputs) -> MaskSections:
    legend = run.record.legend
    assert legend is not None
    colours = palette(len(legend.classes), legend.colours)
    found = MaskSections(colours={legend.classes[n]: "#" + bytes(colours[n]).hex() for n in legend.used})

    def row(scene: Scene, mask: Mask | None, remark: str, around: Window | None = None) -> Row:
        canvas = segmenter.canvas(scene)
        if mask and (counts := count_marks({canvas: mask})):
            around = max(counts, key=lambda tile: float(np.sqrt(counts[tile]).sum())).core
        part = _around(canvas, around or canvas.window)
        pixels = scene.read(part)[0]
        layers = {"marks": mask.read(part)} if mask else {}
        layers["answer"] = segmenter.answer(canvas, part).classes
        pictures = {"image": overlay(pixels)} | {
            name: overlay(
                pixels,
                classes,
                colours,
                legend.background if name == "answer" or not legend.strokes else None,
            )
            for name, classes in layers.items()
        }
        if part != canvas.whole:
            remark += f"; {part.width}x{part.height} pixels from x = {part.left:,}, y = {part.top:,}"
        return Row(scene.name, remark, {name: data_uri(each) for name, each in pictures.items()})

    if (fair := unlearned(run, fitted, inputs)).masks:
        tallies = tally_images(segmenter, fair.masks)
        found.scores, found.notes = (
            score_images(run, fair, tallies),
            [f"{each}." for each in fair.omissions()],
        )
        worst = sorted(
            ((mean_iou(each.sum(0)), scene) for scene, each in tallies.items() if len(each)),
            key=lambda pair: pair[0],
        )
        found.galleries["The worst images"] = [
            row(scene, fair.masks[scene], f"mean IoU {score:.0%}") for score, scene in worst[:_SHOWN]
        ]
    elif scores := own_estimate(run, fitted):
        found.scores, found.notes = scores, [f"{each.capitalize()}." for each in cautions(run, fitted)]
    scenes = (
        open_marked(inputs, inputs.catalog.train, run.config.images.format()) if inputs.catalog.train else {}
    )
    learned = set(run.split().labeled.values())
    painted = islice(
        ((scene, mask) for scene, mask in scenes.items() if mask and scene.digest() in learned), _SHOWN
    )
    found.galleries["Painted images"] = [
        row(scene, mask, "it has learned these marks") for scene, mask in painted
    ]
    unsure: dict[Scene, Look] = {}
    for each in sorted(
        looks(segmenter, [scene for scene, mask in scenes.items() if not mask], _LOOKED_AT),
        key=lambda each: -each.doubt,
    ):
        unsure.setdefault(each.scene, each)
    found.galleries["The least sure of a sample"] = [
        row(scene, None, f"mean confidence {1 - each.doubt:.0%}", each.tile.core)
        for scene, each in list(unsure.items())[:_SHOWN]
    ]
    return found


def _around(canvas: Canvas, window: Window) -> Window:
    """In the scene's own pixels."""
    whole, middle, side = canvas.whole, window.scaled(canvas.shrink), _SIDE * canvas.shrink
    top = max(0, min(middle.top + (middle.height - side) // 2, whole.height - side))
    left = max(0, min(middle.left + (middle.width - side) // 2, whole.width - side))
    return Window(top, left, side, side).clipped(whole)
