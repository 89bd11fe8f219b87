"""Images too large to decode at once: a window of a TIFF's page, and a sample of windows."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from ..recent import remembered
from ..windows import Window
from .image_format import BadImage

MOST_VALUES = 1 << 25  # Of an image that is decoded whole where there is a choice.
_SAMPLED_VALUES, _PATCHES = 1 << 24, 16  # The patches are counted along one side.
_LARGEST_SEGMENT = 1 << 30  # Bytes.


def is_large(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) > MOST_VALUES


def patchwork(read: Callable[[Window], np.ndarray], channels: int, height: int, width: int) -> np.ndarray:
    """Windows from all over, joined. Unlike single pixels they keep neighbours, which tell a hot pixel."""
    side = math.isqrt(_SAMPLED_VALUES // channels) // _PATCHES

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= side * _PATCHES:
            return [(0, length)]
        return [(int(start), side) for start in np.linspace(0, length - side, _PATCHES)]

    return np.block(
        [
            [read(Window(top, left, rows, columns)) for left, columns in spans(width)]
            for top, rows in spans(height)
        ]
    )


def read_page(file: BinaryIO, page: Any, start: int | None, window: Window, key: object) -> np.ndarray:
    """C x H x W of one of tifffile's pages, from a plain block at `start`, or else from tiles or strips."""
    layout = page.keyframe
    separate, _, height, width, together = layout.shaped
    values = np.empty((separate, window.height, window.width, together), layout.dtype)
    if start is not None:
        stored = layout.dtype.newbyteorder(layout.parent.byteorder)
        pixel = together * stored.itemsize
        for plane, row in np.ndindex(values.shape[:2]):
            file.seek(start + ((plane * height + window.top + row) * width + window.left) * pixel)
            values[plane, row] = np.frombuffer(file.read(window.width * pixel), stored).reshape(-1, together)
    else:
        rows, columns = _segment_size(layout)
        down, across = math.ceil(height / rows), math.ceil(width / columns)
        for plane, row, column in itertools.product(
            range(separate),
            range(window.top // rows, math.ceil(window.bottom / rows)),
            range(window.left // columns, math.ceil(window.right / columns)),
        ):
            index = (plane * down + row) * across + column
            segment = remembered((key, page.offset, index), partial(_decode, file, page, index))
            place = Window(row * rows, column * columns, rows, columns)
            shared = place.clipped(window)
            part = segment[0][shared.within(place).slices] if segment else layout.nodata
            values[plane][shared.within(window).slices] = part
    return values.transpose(0, 3, 1, 2).reshape(-1, window.height, window.width)


def check_page(file: BinaryIO, page: Any) -> None:
    for index in range(math.prod(page.keyframe.chunked)):
        _decode(file, page, index)


def _segment_size(layout: Any) -> tuple[int, int]:
    if layout.is_tiled:
        return layout.tilelength, layout.tilewidth
    return min(layout.rowsperstrip, layout.imagelength), layout.imagewidth


def _decode(file: BinaryIO, page: Any, index: int) -> tuple[np.ndarray, ...]:
    """H x W x C, or nothing for a tile that a sparse file leaves out."""
    layout, offset, count = page.keyframe, page.dataoffsets[index], page.databytecounts[index]
    if not (offset and count):
        return ()
    if (size := math.prod(layout.chunks) * layout.dtype.itemsize) > _LARGEST_SEGMENT:
        raise BadImage(
            f"is compressed as one piece of {size / 1e9:.1f} GB, which cannot be read by windows: "
            "save it in tiles, as gdal_translate -co TILED=YES does"
        )
    file.seek(offset)
    content = file.read(count)  # Asking for the tables may move the file's position.
    decoded = layout.decode(content, index, jpegtables=page.jpegtables, jpegheader=layout.jpegheader)[0]
    return (decoded[0],)
