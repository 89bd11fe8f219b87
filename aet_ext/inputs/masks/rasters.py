"""A mask that is stored as pixels: its values by window, and a count of them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image

from ..._support.errors import InputError, reading
from ...images import spread
from ...images.decode import deep, pillow
from ...images.decode.image_format import BadImage
from ...images.decode.tiff import TIFF_STARTS
from ...images.windows import Window
from .legend import CLEAR, COLOUR, packed
from .marks import bands, remembered

WHOLE = 1 << 24  # Pixels. A larger TIFF or drawing is never held whole.
TILE = 1024
_MOST_VALUES = 1024  # Past that it is no mask of classes, and the commonest tell enough.


class Census(NamedTuple):
    values: np.ndarray
    counts: np.ndarray
    ramps: float  # The share of changes along rows that are a step of a slope, as in a blurred edge.
    tiles: list[Window]  # Some with more than one value.


class Raster:
    """Making one reads it through once, and keeps only its `census`."""

    def __init__(self, source: Path | np.ndarray | Image.Image, name: str) -> None:
        self.source, self.name = source, name
        self.palette: np.ndarray | None = None  # The colour of each number, unless all are grey.
        self.clear: set[int] = set()  # The numbers that the file calls transparent, or no data.
        self.lossy = self.one_bit = self._is_tiff = self._by_window = False
        self._turn = 1
        with self._reading():
            if isinstance(source, Path):
                with source.open("rb") as file:
                    self._is_tiff = file.read(4).startswith(TIFF_STARTS)
            if self._is_tiff:
                self._read_tiff_header()
            if not self._by_window:
                self.height, self.width = remembered(self, self._decode).shape
        self.census = self._count()

    def stored(self, window: Window) -> np.ndarray:
        with self._reading():
            if self._by_window:
                return self._values(read_bands(str(self.source), window))
            return remembered(self, self._decode)[window.slices]

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(f"{self.height}x{self.width}".encode())
        if isinstance(self.source, Path):
            with self._reading(), self.source.open("rb") as file:
                while block := file.read(1 << 22):
                    digest.update(block)
        else:
            for band in bands(Window(0, 0, self.height, self.width)):
                digest.update(self.stored(band).astype(np.int32).tobytes())
        return digest.hexdigest()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with reading(Path(self.name), "a mask"):
                yield
        except BadImage as error:
            reason = str(error).replace("cut it into tiles", "save it as a tiled TIFF")
            raise InputError(f"the mask {self.name} {reason}") from error

    def _read_tiff_header(self) -> None:
        import tifffile

        with tifffile.TiffFile(str(self.source)) as tiff:
            page: Any = tiff.pages.first
            if (series := tiff.series[0]).size > page.size:
                raise BadImage(f"is a stack of shape {series.shape}: save one mask a file")
            self.height, self.width = page.imagelength, page.imagewidth
            self._turn = int(page.tags.valueof("Orientation", 1))
            self._by_window = self.height * self.width > WHOLE and self._turn == 1
            self.lossy, self.one_bit = page.compression in (6, 7), page.bitspersample == 1
        with open_map(str(self.source)) as file:
            if file.count == 1 and file.nodata is not None and float(file.nodata).is_integer():
                self.clear = {int(file.nodata)}
            if file.colorinterp[0].name == "palette":
                self._set_palette([colour[:3] for colour in file.colormap(1).values()])

    def _set_palette(self, colours: Any) -> None:
        if any(len(set(colour)) > 1 for colour in colours):
            self.palette = np.array([packed(*colour) for colour in colours], np.int32)
            self.palette = np.pad(self.palette, (0, max(0, 256 - len(colours))), constant_values=COLOUR)

    def _decode(self) -> np.ndarray:
        source = self.source
        if self._is_tiff:
            with open_map(str(source)) as tiff:
                return self._values(pillow.upright_planes(tiff.read(), self._turn))
        if isinstance(source, Path) and source.suffix.lower() == ".npy":
            source = np.load(source, mmap_mode="r", allow_pickle=False)
        if isinstance(source, np.ndarray):
            self.one_bit = source.dtype == bool
            return self._values(deep.one_channels_first(source, self.name))
        if isinstance(source, Image.Image):
            return self._from_picture(source)
        file = io.BytesIO(source.read_bytes())
        picture = pillow.open_image(file)
        if picture.mode in ("RGB", "RGBA", "LA") and (white := deep.declared_white(picture, file)):
            planes = deep.read_deep(picture, file, white).values  # Pillow would keep the high bytes.
            return self._values(pillow.upright_planes(planes, pillow.orientation(picture)))
        return self._from_picture(picture)

    def _from_picture(self, picture: Image.Image) -> np.ndarray:
        if picture.format not in ("MPO", None) and getattr(picture, "n_frames", 1) > 1:
            raise BadImage("has several frames: save one mask a file")
        self.lossy, self.one_bit = picture.format in ("JPEG", "MPO"), picture.mode == "1"
        clear = picture.info.get("transparency")
        picture = pillow.upright(picture, pillow.orientation(picture))
        if picture.mode == "P":
            colours = np.reshape(picture.getpalette() or [], (-1, 3))
            self._set_palette(colours.tolist())
            used = np.flatnonzero(picture.histogram()).tolist()
            # Optimisers store grey levels through a palette, in any order.
            if self.palette is None and max(used) < len(colours) and len(set(colours[used, 0])) == len(used):
                picture, clear = picture.convert("LA"), None
            elif picture.palette and picture.palette.mode == "RGBA":
                clear = bytes((picture.getpalette("RGBA") or [])[3::4])
        elif picture.mode not in ("1", "L", "LA", *pillow.DEEP_MODES):
            picture, clear = picture.convert("RGBA" if picture.has_transparency_data else "RGB"), None
        if isinstance(clear, bytes):
            self.clear = {number for number, alpha in enumerate(clear) if not alpha}
        elif isinstance(clear, int):
            self.clear = {clear}
        return self._values(np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1))

    def _values(self, planes: np.ndarray) -> np.ndarray:
        """C x H x W of any type, to H x W whole numbers."""
        if len(planes) > 4 or (len(planes) > 1 and planes.max() == 1 and (planes.sum(0) == 1).all()):
            raise BadImage("has a channel for each class: save one of class numbers, as argmax gives")
        planes, alpha = (planes[:-1], planes[-1]) if len(planes) in (2, 4) else (planes, None)
        planes = _whole(planes)
        if len(planes) == 1 or (planes.dtype != np.uint8 and (planes == planes[0]).all()):
            values = planes[0]
        else:
            red, green, blue = planes.astype(np.int32) >> (8 if planes.max() > 255 else 0)
            values = COLOUR | red << 16 | green << 8 | blue
        if alpha is None:
            return values
        # A layer may be faint throughout, and a brush's soft rim is no label.
        faint = alpha == 0 if self._by_window else alpha < alpha.max() / 2
        return np.where(faint, np.int32(CLEAR), values) if faint.any() else values

    def _count(self) -> Census:
        whole = Window(0, 0, self.height, self.width)
        values: np.ndarray = np.empty(0, np.int32)
        counts: np.ndarray = np.empty(0)
        ramps = changes = 0
        tiles: dict[Window, None] = {}
        for band in bands(whole):
            flat = self.stored(band).ravel()
            starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
            runs, lengths = flat[starts].astype(np.int32), np.diff(starts, append=len(flat))
            rises = runs[1:] > runs[:-1]
            ramps += int(((rises[1:] == rises[:-1]) & (lengths[1:-1] == 1)).sum())
            changes += len(rises)
            firsts = starts[1:][np.unique(runs[1:], return_index=True)[1]]
            for row, column in (divmod(int(firsts[n]), self.width) for n in spread(len(firsts), 8)):
                tile = Window((band.top + row) // TILE * TILE, column // TILE * TILE, TILE, TILE)
                tiles[tile.clipped(whole)] = None
            values, places = np.unique(np.r_[values, runs], return_inverse=True)
            counts = np.bincount(places, np.r_[counts, lengths])
            if len(values) > _MOST_VALUES:
                commonest = np.sort(np.argsort(-counts)[:_MOST_VALUES])
                values, counts = values[commonest], counts[commonest]
        return Census(values, counts, ramps / max(1, changes), list(tiles))


def _whole(planes: np.ndarray) -> np.ndarray:
    if planes.dtype == bool or planes.dtype in (np.uint8, np.uint16):
        return planes.astype(np.uint8) if planes.dtype == bool else planes
    if planes.dtype.kind == "f":
        planes = np.where(np.isfinite(planes), planes, CLEAR)
        if len(fractions := planes[planes != np.rint(planes)]):
            raise BadImage(f"holds fractions such as {fractions[0]:.3g}: round them to class numbers")
    # The ends of a type's range stand for no data.
    return np.where(np.abs(planes.astype(np.float64)) < COLOUR, planes, np.int32(CLEAR)).astype(np.int32)


@contextmanager
def open_map(path: str) -> Iterator[Any]:
    """With rasterio, which need not be told that most pictures have no place on a map."""
    import rasterio

    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        file = rasterio.open(Path(path).absolute())
    with file:
        yield file


def read_bands(path: str, window: Window) -> np.ndarray:
    with open_map(path) as file:
        return file.read(window=((window.top, window.bottom), (window.left, window.right)))
