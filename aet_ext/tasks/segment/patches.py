"""The tiles that a run learns from: which they are, and their pixels, features and marks in memory."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..._support import messages, processes
from ...features.canvas import Canvas, Tile
from ...features.dense import DenseFeatures
from ...features.filters import filters
from ...heads.pixels import Pixels
from ...images.windows import NOT_MARKED, Window
from ...inputs.masks import Mask
from ...models.unet import CONTACT, OUTLINE, STRIDE

_SAMPLED, _FEWEST_A_PATCH = 120_000, 32


@dataclass(frozen=True, eq=False)
class Patch:
    """A tile in memory, on the CPU.

    Attributes:
        pixels: Scaled.
        marks: Two uint8 planes: the classes, as places among those that are learned, and the outlines.
        group: Patches of one image, or of its copies, share it.
    """

    tile: Tile
    pixels: Tensor
    features: Tensor
    has_data: Tensor
    marks: Tensor
    held_out: Tensor
    group: int = 0

    @property
    def core(self) -> tuple[slice, slice]:
        return self.tile.core.within(self.tile.window).slices


def count_marks(masks: Mapping[Canvas, Mask]) -> dict[Tile, np.ndarray]:
    """For each tile with any, how many of the scene's pixels in its core have each class."""
    found = {}
    for canvas, mask in masks.items():
        for tile in canvas.tiles:
            classes = mask.read(tile.core.scaled(canvas.shrink))
            if len(marked := classes[classes != NOT_MARKED]):
                found[tile] = np.bincount(marked, minlength=NOT_MARKED)
    return found


def in_turn(tiles: Iterable[Tile]) -> list[Tile]:
    """One of each image and then another, scrambled alike whatever else is there, for the cache."""

    def lot(tile: Tile) -> int:
        return zlib.crc32(f"{getattr(tile.canvas.scene, 'name', '')} {tile.window}".encode(errors="replace"))

    turns: dict[Canvas, Iterator[int]] = {}
    numbered = [
        (next(turns.setdefault(tile.canvas, itertools.count())), tile) for tile in sorted(tiles, key=lot)
    ]
    return [tile for _, tile in sorted(numbered, key=lambda pair: pair[0])]


def within(pixels: int, tiles: Sequence[Tile], least: int = 0) -> list[Tile]:
    """The first of `tiles` that have so many pixels in all."""
    totals = np.cumsum([tile.window.height * tile.window.width for tile in tiles])
    return list(tiles[: max(least, int((totals <= pixels).sum()))])


def choose_marked(counts: Mapping[Tile, np.ndarray], pixels: int) -> list[Tile]:
    """Each class's richest tiles are among them, however few there may be."""
    tiles = in_turn(counts)
    table = np.stack([counts[tile] for tile in tiles])
    columns = table.T[table.any(0)]
    richest = [tiles[row] for each in columns for row in (-each).argsort(kind="stable")[:2] if each[row]]
    return within(pixels, list(dict.fromkeys([*richest, *tiles])), len(set(richest)))


def read_patches(
    tiles: Sequence[Tile], masks: Mapping[Canvas, Mask], learned: Sequence[int], dense: DenseFeatures | None
) -> list[Patch]:
    """Processes share the encoding. Tiles are read image by image, so that each is decoded once."""
    places = {canvas: place for place, canvas in enumerate(dict.fromkeys(tile.canvas for tile in tiles))}
    order = sorted(tiles, key=lambda tile: (places[tile.canvas], tile.window))
    patches = {tile: read_patch(tile, masks.get(tile.canvas), learned) for tile in order}
    if dense:
        own = order[processes.rank() :: processes.count()]

        def encode() -> list[Tensor]:
            with messages.progress("encoding", len(own), "tile", delay=2, leave=False, iterable=own) as bar:
                return [dense.of_tile(tile).cpu() for tile in bar]

        for rank, maps in enumerate(processes.from_each(encode)):
            for tile, features in zip(order[rank :: processes.count()], maps, strict=True):
                patches[tile] = replace(patches[tile], features=features)
    return [replace(patches[tile], group=places[tile.canvas]) for tile in tiles]


def read_patch(tile: Tile, mask: Mask | None = None, learned: Sequence[int] = ()) -> Patch:
    """With no features yet."""
    pixels, has_data = tile.canvas.read(tile.window)
    features = torch.zeros(0, tile.window.height // STRIDE, tile.window.width // STRIDE)
    marks = read_marks(tile, mask, learned).masked_fill(~has_data, NOT_MARKED)
    return Patch(tile, tile.canvas.scaled(pixels), features, has_data, marks, torch.zeros_like(has_data))


def read_marks(tile: Tile, mask: Mask | None, learned: Sequence[int]) -> Tensor:
    window, shrink = tile.window, tile.canvas.shrink
    marks = np.full((2, window.height, window.width), NOT_MARKED, np.uint8)
    if mask is None:
        return torch.from_numpy(marks)
    places = np.full(NOT_MARKED + 1, NOT_MARKED, np.uint8)
    places[list(learned)] = range(len(learned))
    blocks = places[mask.read(window.scaled(shrink))].reshape(window.height, shrink, window.width, shrink)
    middle = blocks[:, shrink // 2, :, shrink // 2]
    # A thin stroke may miss the middle of a block.
    marks[0] = np.where(middle == NOT_MARKED, blocks.min((1, 3)), middle)
    if (objects := mask.objects(window.scaled(shrink))) is not None:
        outlines = _outlines(objects[shrink // 2 :: shrink, shrink // 2 :: shrink], marks[0] != NOT_MARKED)
        marks[1] = np.where(marks[0] == NOT_MARKED, NOT_MARKED, outlines)
    return torch.from_numpy(marks)


def pick(classes: Tensor, most: int, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Places in the flattened plane, up to `most` of each class, and how many pixels each stands for."""
    flat = classes.flatten().numpy()
    order, counts = flat.argsort(kind="stable"), np.bincount(flat, minlength=NOT_MARKED + 1)
    places, weights = [np.zeros(0, np.int64)], [np.zeros(0)]
    for own in np.split(order, counts.cumsum()[:-1])[:NOT_MARKED]:
        if len(own):
            places.append(own if len(own) <= most else own[generator.integers(len(own), size=most)])
            weights.append(np.full(len(places[-1]), len(own) / len(places[-1])))
    return torch.from_numpy(np.concatenate(places)), torch.from_numpy(np.concatenate(weights)).float()


def rows_a_class(patches: int, classes: int) -> int:
    """The most that are sampled from one patch."""
    return max(_FEWEST_A_PATCH, _SAMPLED // (patches * classes))


def sample(patches: Sequence[Patch], classes: int, oriented: bool, seed: int = 0) -> Pixels:
    """Of their marked pixels."""
    most, generator = rows_a_class(len(patches), classes), np.random.default_rng(seed)
    return Pixels.joined([sample_patch(patch, most, oriented, generator) for patch in patches])


def sample_patch(patch: Patch, most: int, oriented: bool, generator: np.random.Generator) -> Pixels:
    places, weights = pick(patch.marks[0], most, generator)
    height, width = patch.has_data.shape
    points = 2 * torch.stack([(places % width + 0.5) / width, (places // width + 0.5) / height], 1) - 1
    features = torch.zeros(len(places), len(patch.features))
    if features.numel():
        maps = patch.features[None].float()
        features = F.grid_sample(maps, points[None, None], padding_mode="border", align_corners=False)[
            0, :, 0
        ].T
    rows = filters(patch.pixels[None], oriented=oriented)[0].flatten(1)[:, places].T
    classes, held_out = patch.marks[0].flatten()[places].long(), patch.held_out.flatten()[places]
    return Pixels(rows, features, classes, weights, held_out, torch.full_like(classes, patch.group))


def crop_of(tile: Tile, y: int, x: int, side: int) -> Tile:
    """A small tile inside `tile`, around a place in it."""
    window, height, width = tile.window, min(side, tile.window.height), min(side, tile.window.width)
    top = int(np.clip(y - height // 2, 0, window.height - height)) // STRIDE * STRIDE
    left = int(np.clip(x - width // 2, 0, window.width - width)) // STRIDE * STRIDE
    crop = Window(window.top + top, window.left + left, height, width)
    return Tile(tile.canvas, crop, crop)


def _outlines(objects: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Each object's outermost pixels, and among them those beside another object."""
    around, known = (
        np.lib.stride_tricks.sliding_window_view(np.pad(each, 1, "edge"), (3, 3))
        for each in (objects, is_marked)
    )
    differs = (around != objects[..., None, None]) & known
    return np.where((differs & (around > 0)).any((2, 3)), CONTACT, OUTLINE * differs.any((2, 3))) * (
        objects > 0
    )
