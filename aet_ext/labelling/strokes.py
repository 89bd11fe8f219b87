"""One image's mask as compressed blocks, so that a stroke on a huge scene costs little."""

import io
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from .._support.errors import reading
from ..export.masks import Colour, read_picture
from ..images.windows import NOT_MARKED, Window
from ..inputs.masks import Mask
from ..tasks.live import BLOCK, BlockMask

_LARGEST_PNG = 2048 * 2048  # A PNG is packed anew for each stroke. A TIFF takes the blocks as they are.
_WRITER = "aet label"
_THINNEST = 0.71  # A radius that always reaches some pixel's centre.


def packed(plane: np.ndarray) -> bytes:
    return zlib.compress(plane.tobytes(), 1)


@lru_cache(maxsize=128)
def unpacked(block: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(block), np.uint8).reshape(BLOCK, BLOCK)


@lru_cache(maxsize=4096)
def _counted(block: bytes) -> np.ndarray:
    return np.bincount(unpacked(block).ravel(), minlength=NOT_MARKED + 1)[:NOT_MARKED]


BLANK = packed(np.full((BLOCK, BLOCK), NOT_MARKED, np.uint8))


def blocks_under(window: Window) -> Iterator[Window]:
    tops, lefts = (
        range(a // BLOCK * BLOCK, b, BLOCK)
        for a, b in ((window.top, window.bottom), (window.left, window.right))
    )
    return (Window(top, left, BLOCK, BLOCK) for top, left in itertools.product(tops, lefts))


class Painting(BlockMask):
    has_objects = False

    def __init__(self, height: int, width: int, blocks: Mapping[Window, bytes] | None = None) -> None:
        self.name, self.height, self.width, self.whole = "", height, width, Window(0, 0, height, width)
        self.blocks = {place: block for place, block in (blocks or {}).items() if block != BLANK}

    @staticmethod
    def of(mask: Mask) -> "Painting":
        places = blocks_under(Window(0, 0, mask.height, mask.width))
        return Painting(mask.height, mask.width, {place: packed(mask.read(place)) for place in places})

    @staticmethod
    def load(path: Path) -> "Painting":
        """What `encoded` wrote, or the same numbers as another program saved them."""
        import tifffile

        with reading(path, "a mask of class numbers"):
            if path.suffix == ".tif":
                with tifffile.TiffFile(path) as tiff:
                    page = tiff.pages.first
                    if page.software == _WRITER and page.chunks == (BLOCK, BLOCK):
                        stored: Any = tiff.filehandle.read_segments(
                            page.dataoffsets, page.databytecounts, sort=False
                        )
                        places = blocks_under(Window(0, 0, page.imagelength, page.imagewidth))
                        blocks = {at: block or BLANK for at, (block, _) in zip(places, stored, strict=True)}
                        return Painting(page.imagelength, page.imagewidth, blocks)
            if (plane := read_picture(path)).ndim != 2 or plane.dtype != np.uint8:
                raise ValueError("it has colours or deep values")
        height, width = plane.shape
        plane = np.pad(plane, ((0, -height % BLOCK), (0, -width % BLOCK)), constant_values=NOT_MARKED)
        return Painting(
            height, width, {at: packed(plane[at.slices]) for at in blocks_under(Window(0, 0, height, width))}
        )

    @cached_property
    def counts(self) -> np.ndarray:
        return sum(map(_counted, self.blocks.values()), np.zeros(NOT_MARKED, np.int64))

    @property
    def suffix(self) -> str:
        return ".png" if self.height * self.width <= _LARGEST_PNG else ".tif"

    def encoded(self, colours: Sequence[Colour], suffix: str) -> bytes:
        """Class numbers under a palette, with what is not painted transparent."""
        import tifffile

        if suffix == ".png":
            return as_png(self.read(), colours)
        file, table = io.BytesIO(), np.zeros((256, 3), np.uint16)
        table[: len(colours)] = 257 * np.array(colours)
        tifffile.imwrite(
            file,
            (self.blocks.get(place, BLANK) for place in blocks_under(self.whole)),
            shape=(self.height, self.width),
            dtype=np.uint8,
            tile=(BLOCK, BLOCK),
            compression="zlib",
            photometric="palette",
            colormap=table.T,
            software=_WRITER,
            extratags=[("GDAL_NODATA", "s", 0, str(NOT_MARKED), True)],
        )
        return file.getvalue()

    def stroked(self, points: Sequence[tuple[float, float]], radius: float, value: int) -> "Painting":
        """The pixels whose centres lie within `radius` of the line. Those centres are at whole numbers."""
        radius, planes = max(radius, _THINNEST), dict[Window, np.ndarray]()
        for (x0, y0), (x1, y1) in itertools.pairwise([points[0], *points]):
            top, left = math.floor(min(y0, y1) - radius), math.floor(min(x0, x1) - radius)
            bottom, right = math.ceil(max(y0, y1) + radius) + 1, math.ceil(max(x0, x1) + radius) + 1
            box = Window(top, left, bottom - top, right - left).clipped(self.whole)
            distances = partial(_from_line, x1 - x0, y1 - y0)
            for place in blocks_under(box) if min(box[2:]) else ():
                middle = np.array(place.left + BLOCK / 2 - x0), np.array(place.top + BLOCK / 2 - y0)
                if distances(*middle) > radius + BLOCK:
                    continue
                y, x = np.ogrid[(part := box.clipped(place)).slices]
                if place not in planes:
                    planes[place] = unpacked(self.blocks.get(place, BLANK)).copy()
                planes[place][part.within(place).slices][distances(x - x0, y - y0) <= radius] = value
        return self._with(planes)

    def without(self, before: "Painting", after: "Painting") -> "Painting":
        """Takes back what changed between those two, wherever nothing has been painted over it since."""
        planes = {}
        for place in before.blocks.keys() | after.blocks.keys():
            old, new, now = (each.blocks.get(place, BLANK) for each in (before, after, self))
            if old != new:
                planes[place] = np.where(unpacked(now) == unpacked(new), unpacked(old), unpacked(now))
        return self._with(planes)

    def renumbered(self, numbers: Sequence[int]) -> "Painting":
        table = np.full(NOT_MARKED + 1, NOT_MARKED, np.uint8)
        table[: len(numbers)] = np.array(numbers) % (NOT_MARKED + 1)
        blocks = {place: packed(table[unpacked(block)]) for place, block in self.blocks.items()}
        return Painting(self.height, self.width, blocks)

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(repr(sorted(self.blocks.items())).encode())

    def _with(self, planes: Mapping[Window, np.ndarray]) -> "Painting":
        return Painting(
            self.height, self.width, {**self.blocks, **{at: packed(each) for at, each in planes.items()}}
        )

    def _classes(self, window: Window) -> np.ndarray:
        plane = np.full(window[2:], NOT_MARKED, np.uint8)
        for place in self.blocks.keys() & set(blocks_under(window)):
            part = window.clipped(place)
            plane[part.within(window).slices] = unpacked(self.blocks[place])[part.within(place).slices]
        return plane

    def _objects(self, window: Window) -> np.ndarray:
        return np.zeros(window[2:], np.int32)


def as_png(
    plane: np.ndarray, colours: Sequence[Colour], opacity: bytes = b"\xff" * NOT_MARKED + b"\0"
) -> bytes:
    file, picture = io.BytesIO(), Image.fromarray(plane)
    picture.putpalette(bytes(itertools.chain(*colours)).ljust(3 * 256, b"\0"))
    picture.save(file, "PNG", compress_level=1, transparency=opacity)
    return file.getvalue()


def _from_line(dx: float, dy: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The distances from the line between the origin and `(dx, dy)`."""
    along = ((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-12)).clip(0, 1)
    return np.hypot(x - along * dx, y - along * dy)
