"""Painting: the tiles that the page shows, and the strokes that it sends."""

from collections import OrderedDict
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import msgspec
import numpy as np
import torch

from .._support.errors import InputError
from ..images import Scene
from ..images.windows import NOT_MARKED, Window
from ..inputs.inputs import Given
from ..tasks.registry import find_task
from . import pyramid
from .desk import Change, Desk, Natural, as_picture, colours
from .finishing import Finishing
from .folder import Folder
from .masks import Masks
from .strokes import Painting, as_png, unpacked

if TYPE_CHECKING:
    from ..tasks.segment.live import LiveSegmenter

Coordinate = Annotated[float, msgspec.Meta(ge=-1e7, le=1e7)]
_UNDOABLE, _LISTED = 500, 200
# By confidence from 0 to 255: a veil that lifts between 60% and 90%.
_VEIL = np.interp(np.arange(256), [153, 230], [215, 0]).astype(np.uint8).tobytes()


class Stroke(Change):
    """With no label, it erases."""

    image: str
    label: str | None
    radius: Annotated[float, msgspec.Meta(gt=0, le=2048)]
    points: Annotated[list[tuple[Coordinate, Coordinate]], msgspec.Meta(min_length=1)]


class Undo(Change):
    stroke: str


class Image(msgspec.Struct):
    """By its place, or by its name if that is given and still there."""

    row: Natural = 0
    name: str = ""


class Search(msgspec.Struct):
    text: str


class View(msgspec.Struct):
    """`window` is what the page shows, and `(x, y)` the place that matters most."""

    row: Natural
    window: tuple[Natural, Natural, Natural, Natural]
    x: Coordinate
    y: Coordinate


class Next(msgspec.Struct):
    row: Natural
    offered: list[tuple[Natural, Natural, Natural]]


class Tile(msgspec.Struct):
    layer: Literal["image", "marks", "guess", "doubt"]
    row: Natural
    level: Annotated[int, msgspec.Meta(ge=0, le=9)]
    y: Natural
    x: Natural
    bands: Annotated[str, msgspec.Meta(pattern=r"^\d{1,3}(,\d{1,3},\d{1,3})?$")] = "0"
    contrast: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0


class PaintDesk(Desk):
    changes = Stroke | Undo
    store: Masks
    live: "LiveSegmenter"

    def __init__(self, folder: Folder, given: Given, pretrained: bool | None, device: torch.device) -> None:
        store = Masks(folder, given)
        live = cast("LiveSegmenter", find_task("segment").live(store.inputs, pretrained, device))
        super().__init__(folder, store, live, Finishing(folder, given.images, pretrained, device))
        self.questions = {
            "image": (Image, self.image),
            "images": (Search, self.images),
            "view": (View, self.view),
            "next": (Next, self.next),
            "areas": (Image, self.areas),
            "spots": (Image, lambda at: self.live.spots(self._scene(at.row), self._painting(at.row))),
        }
        self.pictures = {"tile": (Tile, self.tile)}
        self._strokes: OrderedDict[str, tuple[int, Painting, Painting]] = OrderedDict()
        self._taught: tuple[object, tuple[str, ...]] = (None, ())

    def amounts(self) -> list[int]:
        counts = sum((each.counts for each in self.store.paintings.values()), np.zeros(NOT_MARKED, np.int64))
        return counts[: len(self.store.classes)].tolist()

    def annotate(self, change: Stroke | Undo) -> None:
        if isinstance(change, Undo):
            if change.stroke not in self._strokes:
                raise InputError("that stroke can no longer be undone, but the eraser removes it")
            row, before, after = self._strokes[change.stroke]
            return self.store.paint(row, self._painting(row).without(before, after))
        before = self._painting(row := self.store.row(change.image))
        name = None if change.label is None else self.named(change.label)
        after = before.stroked(
            change.points, change.radius, self.store.classes.index(name) if name else NOT_MARKED
        )
        self.store.paint(row, after)
        self._strokes[change.id] = row, before, after
        if len(self._strokes) > _UNDOABLE:
            self._strokes.popitem(last=False)

    def teach(self) -> None:
        paintings, classes = self.store.paintings, self.store.classes
        if len(classes) < len(self._taught[1]):  # The classes have new numbers.
            self._strokes.clear()
        if paintings is not self._taught[0] or classes != self._taught[1]:
            self._taught = paintings, classes
            self.live.repaint(paintings, classes)

    def state(self) -> dict[str, Any]:
        current = self.live.is_current  # First, so that it is never newer than the answers.
        more = {"painted": len(self.store.paintings), "answered": self.live.answered, "current": current}
        return super().state() | more

    def image(self, wanted: Image) -> dict[str, Any]:
        row = self.store.rows.get(wanted.name, wanted.row)
        found = {"row": row, "name": self.store.names[self._checked(row)]}
        try:
            painting, format = self._painting(row), self.live.format
        except InputError as error:
            return found | {"bad": str(error)}
        size = {
            "height": painting.height,
            "width": painting.width,
            "top": pyramid.top_level(self._scene(row)),
        }
        return found | size | {"bad": None, "bands": format.channels, "deep": format.range is not None}

    def images(self, search: Search) -> list[dict[str, Any]]:
        """Those with that text in their names, the painted ones first."""
        text, painted = search.text.casefold(), self.store.paintings
        rows = [row for row, name in enumerate(self.store.names) if text in name.casefold()]
        return [
            {
                "row": row,
                "name": self.store.names[row],
                "painted": row in painted,
                "bad": row in self.live.bad,
            }
            for row in sorted(rows, key=lambda row: row not in painted)[:_LISTED]
        ]

    def view(self, view: View) -> None:
        scene = self._scene(view.row)
        window = Window(*view.window).clipped(Window(0, 0, scene.height, scene.width))
        self.live.look_at(view.row, window, view.x, view.y)

    def next(self, asked: Next) -> dict[str, int] | None:
        """The best that has not been `offered`; or until there is one, the next image with no marks."""
        painted, count = self.store.paintings, len(self.store.names)
        for row, place in self.live.suggestions:
            x, y = place.left + place.width // 2, place.top + place.height // 2
            if (row, x, y) not in asked.offered and (
                len(painted) >= count or row not in (*painted, asked.row)
            ):
                return {"row": row, "x": x, "y": y}
        rows = [
            row % count for row in range(asked.row + 1, asked.row + count) if row % count not in self.live.bad
        ]
        return {"row": min(rows, key=painted.__contains__)} if rows else None

    def areas(self, wanted: Image) -> dict[str, Any]:
        """Each class's share of the part of an image that has an answer, and that part's share."""
        scene, count = self._scene(wanted.row), len(self.store.classes)
        answers = [each for (row, _), each in self.live.answers.items() if row == wanted.row]
        areas = sum((each.areas[:count] for each in answers), np.zeros(count))
        part = sum(each.band.classes.size for each in answers) / (scene.height * scene.width)
        return {"shares": (areas / areas.sum()).tolist() if areas.any() else [], "part": part}

    def tile(self, tile: Tile) -> bytes:
        scene, level = self._scene(tile.row), tile.level
        window, bands = pyramid.covered(scene, level, tile.y, tile.x), tuple(map(int, tile.bands.split(",")))
        if not min(window[2:]) or max(bands) >= scene.format.channels:
            raise InputError(f"{scene.name} has no such part")
        if tile.layer == "image":
            return as_picture(pyramid.shown(scene, bands, tile.contrast, level, tile.y, tile.x))
        if tile.layer == "marks":
            stored = self._painting(tile.row).blocks.items()
            blocks = [(at, unpacked(block)) for at, block in stored if min(at.clipped(window)[2:])]
        else:
            answers = ((at, each.band) for (row, at), each in self.live.answers.items() if row == tile.row)
            blocks = [
                (at, band.classes if tile.layer == "guess" else band.confidence)
                for at, band in answers
                if min(at.clipped(window)[2:])
            ]
        plane = pyramid.gathered(blocks, window, level, NOT_MARKED)
        return (
            as_png(plane, [(255, 0, 255)] * 256, _VEIL)
            if tile.layer == "doubt"
            else as_png(plane, colours(NOT_MARKED))
        )

    def _checked(self, row: int) -> int:
        if row >= len(self.store.names):
            raise InputError("there is no such image")
        return row

    def _scene(self, row: int) -> Scene:
        if (scene := self.live.scene(self._checked(row))) is None:
            raise InputError(self.live.bad[row])
        return scene

    def _painting(self, row: int) -> Painting:
        scene = self._scene(row)
        if (painting := self.store.paintings.get(row)) is None:
            if other := self.store.namesake(row):
                raise InputError(f"{scene.name} and {other} would share a mask: rename one of them")
            return Painting(scene.height, scene.width)
        if (painting.height, painting.width) != (scene.height, scene.width):
            sizes = f"{scene.height}x{scene.width}, and its mask {painting.height}x{painting.width}"
            raise InputError(f"{scene.name} has changed since it was painted: it is {sizes}")
        return painting
