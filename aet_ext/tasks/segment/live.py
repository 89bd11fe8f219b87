"""A segmenter that follows the strokes as they are painted, and answers first for what is in view."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from ..._support.errors import InputError
from ...config.schema import Symmetry
from ...export.mask_folder import Band
from ...features.canvas import Canvas, Scaling, Tile
from ...features.dense import DenseFeatures
from ...heads.pixels import PixelClassifier, Pixels
from ...images import Scene, open_scenes, spread
from ...images.windows import NOT_MARKED, Window
from ...inputs.inputs import Inputs
from ..live import BLOCK, NO_NETWORK, BlockMask, Live, Score, Worker, check
from ..plan.request import DEFAULT_NETWORK
from . import curate, evidence, plan, standing
from .holdout import groups_of, thumbnails
from .patches import Patch, choose_marked, in_turn, read_marks, read_patch, rows_a_class, sample_patch
from .segmenter import Segmenter, scaling_of

# A fit must take well under a second. The final one learns from more.
_MARKED_PIXELS, _OF_A_CLASS = 4_000_000, 4000
_MEASURED_IMAGES, _CANDIDATES = 20, 24
_MOST_BLOCKS, _KEPT_BLOCKS = 36, 200  # In view, and in all.
_SPOTS_AT_ONCE = 20
_SYMMETRY = Symmetry(upright=False)


class Answer(NamedTuple):
    segmenter: Segmenter
    band: Band
    areas: np.ndarray  # Pixels, by class.
    number: int  # Later answers have higher ones.


@dataclass(frozen=True)
class _Sampled:
    mask: BlockMask
    learned: tuple[int, ...]
    patch: Patch
    pixels: Pixels


class LiveSegmenter(Live):
    """An image is known by its place among the training images.

    Attributes:
        answers: By image and block. One from an older fit stays until a new one replaces it.
        suggestions: Images to paint next, each with a place in it, the best first.
    """

    def __init__(self, inputs: Inputs, pretrained: bool | None, device: torch.device) -> None:
        super().__init__(inputs, pretrained, device)
        given = plan.default_settings(frozen=True) | {"task": "segment"}
        given |= {} if pretrained is False else {"pretrained": {"name": DEFAULT_NETWORK}}
        self._plan = plan.new_plan(given, self.listing, device)
        plan.choose_reading(self._plan)
        self.format = self._plan.config.images.format()
        self._worker = Worker(self, self._step)
        self.workers = [self._worker]
        self.answers: dict[tuple[int, Window], Answer] = {}
        self.suggestions: list[tuple[int, Window]] = []
        self.segmenter: Segmenter | None = None
        self.answered = 0
        self._wanted: tuple[Mapping[int, BlockMask], tuple[str, ...]] = ({}, ())
        self._fitted: object = None
        self._judged: object = None
        self._suggested: object = None
        self._view: tuple[int, list[Window]] = (0, [])
        self._scenes: dict[int, Scene] = {}
        self._opening = threading.Lock()
        self._scaling: Scaling | None = None
        self._dense: DenseFeatures | None = None
        self._canvases: dict[int, Canvas] = {}
        self._counted: dict[int, BlockMask] = {}
        self._counts: dict[Tile, np.ndarray] = {}
        self._samples: dict[Tile, _Sampled] = {}
        self._thumbnails: dict[Canvas, torch.Tensor] = {}
        self._encoded: set[tuple[int, Window]] = set()

    def scene(self, row: int) -> Scene | None:
        """None for a bad image. One at a time is opened without a pool of processes."""
        if row not in self._scenes and row not in self.bad:
            with self._opening:
                try:
                    self._scenes[row] = (
                        self._scenes.get(row) or open_scenes(self.listing.subset([row]), self.format)[0]
                    )
                except InputError as error:
                    self.found_bad(
                        row, str(error).splitlines()[1:2][0].strip() if "\n" in str(error) else str(error)
                    )
        return self._scenes.get(row)

    def repaint(self, masks: Mapping[int, BlockMask], classes: tuple[str, ...]) -> None:
        if len(classes) < len(self._wanted[1]):  # The classes have new numbers.
            self.answers, self.answered = {}, self.answered + 1
        self._wanted = masks, classes
        self.wake()

    def look_at(self, row: int, window: Window, x: float, y: float) -> None:
        """The blocks in `window` are answered, from that place outwards."""
        top, left = window.top // BLOCK * BLOCK, window.left // BLOCK * BLOCK
        blocks = [
            Window(block.top, block.left, BLOCK, BLOCK)
            for block in Window(top, left, window.bottom - top, window.right - left).split(BLOCK, BLOCK)
        ]
        blocks.sort(key=lambda block: (block.top + BLOCK / 2 - y) ** 2 + (block.left + BLOCK / 2 - x) ** 2)
        self._view = row, blocks[:_MOST_BLOCKS]
        self.wake()

    def spots(self, scene: Scene, mask: BlockMask) -> list[tuple[int, int]]:
        """The next few `(x, y)` to ask the class of, for the estimate. They hold data and no mark."""
        pixels = (Window(y, x, 1, 1) for y, x in standing.spots(scene))
        free = (each for each in pixels if mask.read(each) == NOT_MARKED and scene.read(each)[1] is None)
        return [(each.left, each.top) for each in islice(free, _SPOTS_AT_ONCE)]

    @property
    def is_current(self) -> bool:
        """Whether the answers in view know of every stroke."""
        return self._fitted is self._wanted and (self.segmenter is None or not self._waiting())

    def _step(self) -> bool:
        wanted, worker = self._wanted, self._worker
        if self._scaling is None:
            self._prepare()
        elif self._fitted is not wanted:
            self._fit(*wanted)
            self._fitted = wanted
            # Or someone who paints quickly would never see an answer.
            if self.segmenter and (waiting := self._waiting()) and waiting[0] in self._encoded:
                self._answer(*waiting[0])
        elif waiting := self._waiting():
            with worker.giving_way():
                worker.say("Predicting" if waiting[0] in self._encoded else "Looking at this image")
                self._answer(*waiting[0])
        elif self._judged is not wanted:
            worker.say("Testing itself")
            with worker.giving_way():
                self.score, self._judged = self._judge(wanted[0]), wanted
        elif self._suggested is not wanted:
            with worker.giving_way():
                self._suggest(wanted[0])
            self._suggested = wanted
        else:
            return False
        return True

    def _prepare(self) -> None:
        self._worker.say("Choosing how to look at the images")
        rows = spread(len(self.listing), _MEASURED_IMAGES).tolist()
        if not (scenes := list(filter(None, map(self.scene, rows)))):
            raise InputError(f"none of the {len(rows):,} images that were tried can be read")
        self._dense = plan.choose_pretrained(self._plan, may_do_without=self.pretrained is None)
        self.notes = [NO_NETWORK] if self._dense is None and self.pretrained is None else []
        plain = Scaling((0.0,) * self.format.channels, (1.0,) * self.format.channels)
        canvases = [Canvas(scene, 1, plain) for scene in scenes]
        if own := plan.choose_scaling(self._plan, canvases):
            plan.use_own_contrast(self._plan, own)
        if self._dense:
            evidence.fit_features(self._dense, canvases, (), _SYMMETRY)
        self._scaling = scaling_of(self._plan.config)

    def _canvas(self, row: int) -> Canvas | None:
        assert self._scaling is not None
        if row not in self._canvases and (scene := self.scene(row)):
            self._canvases[row] = Canvas(scene, 1, self._scaling)
        return self._canvases.get(row)

    def _waiting(self) -> list[tuple[int, Window]]:
        """The blocks in view that lack the last fit's answer; or before any fit, their features."""
        (row, blocks), answers = self._view, self.answers
        keys = [] if row in self.bad else [(row, block) for block in blocks]
        if self.segmenter is None:
            return [key for key in keys if key not in self._encoded]
        return [key for key in keys if key not in answers or answers[key].segmenter is not self.segmenter]

    def _answer(self, row: int, block: Window) -> None:
        if (canvas := self._canvas(row)) is None:
            return
        part, segmenter, answers = block.clipped(canvas.whole), self.segmenter, self.answers
        try:
            if segmenter:
                band = segmenter.answer(canvas, part)
            elif self._dense:
                self._dense.of_window(canvas, canvas.covering(part))
        except InputError as error:  # The file has changed, or a part of it is damaged.
            return self.found_bad(row, str(error))
        self._encoded.add((row, block))
        if segmenter and answers is self.answers and len(segmenter.classes) <= len(self._wanted[1]):
            areas = np.bincount(band.classes.ravel(), minlength=NOT_MARKED + 1)[:NOT_MARKED]
            newest = sorted(answers.items(), key=lambda item: item[1].number)[-_KEPT_BLOCKS:]
            self.answers = dict(newest) | {(row, block): Answer(segmenter, band, areas, self.answered + 1)}
            self.answered += 1
            self.version += 1

    def _fit(self, masks: Mapping[int, BlockMask], classes: tuple[str, ...]) -> None:
        self._worker.say("Learning")
        by_canvas = self._count(masks)
        totals = sum(self._counts.values(), np.zeros(NOT_MARKED, np.int64))
        if len(learned := tuple(np.flatnonzero(totals).tolist())) < 2:
            self.segmenter, self.answers, self._samples, self.answered = None, {}, {}, self.answered + 1
            return
        tiles = choose_marked(self._counts, _MARKED_PIXELS)
        most = min(_OF_A_CLASS, rows_a_class(len(tiles), len(learned)))
        for done, tile in enumerate(tiles):
            if tile not in self._samples:
                self._worker.say("Looking at what is painted", done, len(tiles))
            self._sample(tile, by_canvas[tile.canvas], learned, most)
        self._samples = {tile: self._samples[tile] for tile in tiles}
        pixels = Pixels.joined([each.pixels for each in self._samples.values()])
        if not len(pixels):
            raise InputError("every mark lies where its image has no data")
        self.segmenter = self._around(PixelClassifier.fit(pixels, len(learned), False), learned, classes)

    def _count(self, masks: Mapping[int, BlockMask]) -> dict[Canvas, BlockMask]:
        """Only the tiles under blocks that have changed are counted again."""
        for row in masks.keys() | self._counted.keys():
            now, before = masks.get(row), self._counted.get(row)
            if now is before or (canvas := self._canvas(row)) is None:
                continue
            check()
            ours, theirs = (dict(each.blocks) if each else {} for each in (now, before))
            changed = [block for block in ours.keys() | theirs.keys() if ours.get(block) != theirs.get(block)]
            for tile in {
                tile for block in changed for tile in canvas.tiles if min(tile.core.clipped(block)[2:])
            }:
                self._counts.pop(tile, None)
                if now and len(marked := (plane := now.read(tile.core))[plane != NOT_MARKED]):
                    self._counts[tile] = np.bincount(marked, minlength=NOT_MARKED)
        self._counted = dict(masks)
        return {self._canvases[row]: mask for row, mask in masks.items() if row in self._canvases}

    def _sample(self, tile: Tile, mask: BlockMask, learned: tuple[int, ...], most: int) -> None:
        if (old := self._samples.get(tile)) is None:
            patch = read_patch(tile, mask, learned)
            patch = replace(patch, features=self._dense.of_tile(tile).cpu()) if self._dense else patch
        elif old.mask is mask and old.learned == learned:
            return
        else:
            patch = replace(
                old.patch, marks=read_marks(tile, mask, learned).masked_fill(~old.patch.has_data, NOT_MARKED)
            )
        is_same = old and torch.equal(patch.marks, old.patch.marks)
        pixels = old.pixels if old and is_same else sample_patch(patch, most, False, np.random.default_rng(0))
        self._samples[tile] = _Sampled(mask, learned, patch, pixels)

    def _around(self, head: PixelClassifier, learned: tuple[int, ...], classes: tuple[str, ...]) -> Segmenter:
        config, change = self._plan.config, msgspec.structs.replace
        assert config.segment is not None
        config = change(config, segment=change(config.segment, learned=learned))
        return Segmenter(config, classes, self._dense, head).to(self.device)

    def _judge(self, masks: Mapping[int, BlockMask]) -> Score | None:
        if (segmenter := self.segmenter) is None:
            return None
        learned, rows = segmenter.settings.learned, {canvas: row for row, canvas in self._canvases.items()}
        around = partial(self._around, learned=learned, classes=segmenter.classes)
        painted = {tile.canvas: self._scenes[rows[tile.canvas]] for tile in self._samples}
        checked = {each: standing.checked_spots(scene, masks[rows[each]]) for each, scene in painted.items()}
        patches = [each.patch for each in self._samples.values()]
        spotted = [standing.with_spots_held_out(each, checked[each.tile.canvas]) for each in patches]
        if score := standing.on_spots(spotted, len(learned), around):
            return score
        if len(painted) > 1:
            for canvas in painted.keys() - self._thumbnails.keys():
                self._thumbnails[canvas] = thumbnails([painted[canvas]], self.format.channels)
                check()
            groups = groups_of(torch.cat([self._thumbnails[canvas] for canvas in painted]))
            patches = [replace(each, group=groups[list(painted).index(each.tile.canvas)]) for each in patches]
        return standing.on_marks(patches, [segmenter.classes[number] for number in learned], around)

    def _suggest(self, masks: Mapping[int, BlockMask]) -> None:
        """From a few images at first, so that there is soon something to offer."""
        if (segmenter := self.segmenter) is None:
            return
        rows = [row for row in range(len(self.listing)) if row not in masks and row not in self.bad] or list(
            masks
        )
        rows = [rows[at] for at in spread(len(rows), _CANDIDATES).tolist()]
        places = {canvas: row for row in rows if (canvas := self._canvas(row))}
        tiles = in_turn(tile for canvas in places for tile in canvas.tiles if tile not in self._counts)
        tiles = tiles[: min(_CANDIDATES, max(len(places), _CANDIDATES // len(rows)))]
        scenes = {canvas: self._scenes[row] for row, canvas in self._canvases.items()}
        known = [
            curate.look(segmenter, scenes[tile.canvas], tile) for tile in list(self._samples)[:_CANDIDATES]
        ]
        found: list[curate.Look] = []
        for tile in tiles:
            self._worker.say("Choosing the next image", len(found), len(tiles))
            found.append(curate.look(segmenter, scenes[tile.canvas], tile))
            if len(found) == len(tiles) or not (self.suggestions or len(found) % 4):
                best = curate.ranked(found, known, len(found), once_an_image=len(places) > 1)
                self.suggestions = [(places[each.tile.canvas], each.tile.core) for each in best]
