"""Images at their own size, read by windows, so that none is too large."""

import hashlib
import math
import os
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from .._support import messages
from .._support.errors import InputError
from .decode import READERS, Original, Picture, pillow
from .decode.image_format import BadImage, ImageFormat, check_fit
from .decode.rasters import open_raster, path_of
from .decode.samples import Remark, Samples, alpha_is_data, to_levels
from .georeference import Georeference, read_georeference
from .load import judged_whole, refusing_truncated, say_remarks, usable
from .originals import Arrays, Files, Originals, Selection
from .pixel_size import PixelSize, calibration, on_the_ground
from .recent import Kept, remembered
from .windows import Window
from .workers import map_ahead

_CHUNK = 16  # Images in a worker's task.
_VALUES_AT_ONCE, _ROWS_AT_ONCE = 1 << 23, 256


class _Facts(NamedTuple):
    """What opening an image finds out."""

    height: int
    width: int
    is_large: bool
    remarks: Remark
    stamp: tuple[int, int] | None
    no_data: float | None
    georeference: Georeference | None
    pixel_size: PixelSize | None


@dataclass(frozen=True, eq=False)
class Scene:
    """One upright image in a format's channels and range. It holds no pixels, and threads may share it."""

    name: str
    position: int  # In the selection.
    height: int
    width: int
    format: ImageFormat = field(repr=False)
    pixel_size: PixelSize | None
    georeference: Georeference | None = field(repr=False)
    originals: Originals = field(repr=False)
    row: int = field(repr=False)  # In `originals`.
    _facts: _Facts = field(repr=False)
    _key: object = field(default_factory=object, repr=False)

    @property
    def path(self) -> str | None:
        """Of its own file, if it has one."""
        return path_of(self.originals.image(self.row))

    def digest(self) -> str:
        """As `Images.digests` gives it."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        new_hash, image = partial(hashlib.blake2b, digest_size=8), self.originals.image(self.row)
        if path := self.path:
            with open(path, "rb") as file:
                return hashlib.file_digest(file, new_hash).hexdigest()
        if not isinstance(image, Samples):
            return new_hash(self.originals.content(self.row)).hexdigest()
        digest = new_hash()
        for plane in image.values:
            for top in range(0, self.height, _ROWS_AT_ONCE):
                digest.update(plane[top : top + _ROWS_AT_ONCE].tobytes())
        return digest.hexdigest()

    def read(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """float32 C x H x W from 0 to 1, and where there is data, or None if everywhere in the window."""
        whole = Window(0, 0, self.height, self.width)
        window = window or whole
        if window.clipped(whole) != window or not (window.height and window.width):
            raise ValueError(f"{window} does not lie inside {self.height}x{self.width}")
        if self._facts.is_large:
            levels, *has_data = self._decode(window)
        else:
            levels, *has_data = (each[..., *window.slices] for each in remembered(self._key, self._decode))
        pixels = np.empty((self.format.channels, window.height, window.width), np.float32)
        np.divide(levels, np.float32(255 if levels.dtype == np.uint8 else 1), out=pixels)
        return pixels, has_data[0].copy() if has_data and not has_data[0].all() else None

    def thumbnail(self, side: int) -> np.ndarray:
        """float32 C x h x w, shrunk with antialiasing until neither side is longer than `side`."""
        scale = side / max(self.height, self.width)
        if scale >= 1:
            return self.read()[0]
        # Blocks are averaged first, since they need nothing from the next window.
        block, channels = min(int(1 / scale), _ROWS_AT_ONCE), self.format.channels
        rows = _ROWS_AT_ONCE // block * block
        columns = math.ceil(_VALUES_AT_ONCE / (channels * rows * block)) * block
        coarse = [
            Image.new("F", (-(-self.width // block), -(-self.height // block))) for _ in range(channels)
        ]
        for window in Window(0, 0, self.height, self.width).split(rows, columns):
            for image, plane in zip(coarse, self.read(window)[0], strict=True):
                image.paste(Image.fromarray(plane).reduce(block), (window.left // block, window.top // block))
        size = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        box = (0, 0, self.width / block, self.height / block)
        return np.stack([np.asarray(image.resize(size, Image.Resampling.BILINEAR, box)) for image in coarse])

    def _decode(self, window: Window | None = None) -> Kept:
        image, format = self.originals.image(self.row), _unfitted(self.format)
        if self.path and _stamp(image) != self._facts.stamp:
            raise InputError(f"{self.path} has changed since the start")
        try:
            with open_raster(image, format, self._key) as raster:
                part = raster.read(window)
                levels, has_data = (
                    _levels(part.picture, format)[0],
                    part.has_data(format, self._facts.no_data),
                )
        except BadImage as error:
            raise InputError(f"{self.path or self.name} {error}") from error
        return (levels,) if has_data is None else (levels, has_data)


def open_scenes(selection: Selection, format: ImageFormat, *, skip_bad: bool = False) -> list[Scene]:
    """Every bad image is found here. The format's size and its way of resizing do not apply."""
    originals, unfitted = selection.originals, _unfitted(format)
    if isinstance(originals, Arrays):
        originals = judged_whole(originals, unfitted)
    starts = range(0, len(selection), _CHUNK)
    tasks = ([originals.image(row) for row in selection.rows[start : start + _CHUNK]] for start in starts)
    work, found = partial(_check_each, format=unfitted), []
    with (
        refusing_truncated(),
        messages.progress("checking images", len(selection), "file", delay=1, leave=False) as progress,
    ):
        for chunk in map_ahead(work, tasks) if isinstance(originals, Files) else map(work, tasks):
            found += chunk
            progress.update(len(chunk))
    problems = {position: each for position, each in enumerate(found) if isinstance(each, str)}
    readable = Selection(originals, selection.rows[usable(selection, problems, skip_bad)])
    facts = {position: each for position, each in enumerate(found) if isinstance(each, _Facts)}
    say_remarks(readable, format, np.array([each.remarks for each in facts.values()], int))
    return [
        Scene(
            name,
            at,
            each.height,
            each.width,
            format,
            each.pixel_size,
            each.georeference,
            originals,
            row,
            each,
        )
        for (at, each), name, row in zip(facts.items(), readable.names, readable.rows.tolist(), strict=True)
    ]


def _unfitted(format: ImageFormat) -> ImageFormat:
    return replace(format, height=1, width=1, resize=False)


def _check_each(images: list[Original], format: ImageFormat) -> list[_Facts | str]:
    found: list[_Facts | str] = []
    for image in images:
        try:
            found.append(_check(image, format))
        except BadImage as error:
            found.append(str(error))
    return found


def _check(image: Original, format: ImageFormat) -> _Facts:
    stamp, path = _stamp(image), path_of(image)
    with open_raster(image, format) as raster:
        remarks = _levels(raster.sample() if raster.is_large else raster.read().picture, format)[1]
        if raster.is_large:
            raster.check()
        (height, width), tiff = raster.size, raster.tiff
        place, no_data = read_georeference(path, tiff, raster.size) if path else (None, None)
        if place:
            size = on_the_ground(place, height, width)
        else:
            size = calibration(tiff.tags, tiff.orientation >= 5) if tiff else None
        return _Facts(height, width, raster.is_large, remarks | raster.remarks, stamp, no_data, place, size)


def _levels(picture: Picture, format: ImageFormat) -> tuple[np.ndarray, Remark]:
    """What a classifier gets before it is resized: uint8 or float32, and one plane for grey."""
    picture, remarks = READERS[format.reader].view(picture, format)
    samples = pillow.as_samples(picture) if isinstance(picture, Image.Image) else picture
    channels, height, width = samples.values.shape
    check_fit(height, width, channels - (samples.alpha and not alpha_is_data(samples, format)), format)
    planes, more = to_levels(samples, format)
    if (len(planes), format.channels) == (3, 1):
        planes = np.asarray(Image.fromarray(planes.transpose(1, 2, 0)).convert("L"))[None]
    return planes, remarks | more


def _stamp(image: Original) -> tuple[int, int] | None:
    try:
        status = os.stat(path_of(image) or "")
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
