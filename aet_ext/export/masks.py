"""A scene's pictures, written from horizontal bands: a PNG, or a TIFF that lies where the scene does."""

import itertools
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from xml.sax.saxutils import escape

import numpy as np

from ..images import Scene
from ..images.georeference import gdal
from ..images.pixel_size import METRES
from ..images.windows import NOT_MARKED

Colour = tuple[int, int, int]
Write = Callable[[np.ndarray], None]  # Takes the next band.
_OKABE_ITO = ("0072b2", "e69f00", "009e73", "f0e442", "cc79a7", "56b4e9", "d55e00")  # Without their black.
_DARK, _ALIKE = 48, 20  # Levels of 255.
# To lightness, blue against yellow, and red against green, which counts little since many cannot see it.
_AS_SEEN = np.array([[0.3, 0.59, 0.11], [-0.3, -0.3, 0.6], [0.15, -0.15, 0]])
_BLOCK = 256


def palette(count: int, colours: Sequence[Sequence[int]] = ()) -> list[Colour]:
    """`colours` are the user's, from class 0. A palette such as 0, 1, 2 in grey is no choice of colours."""
    chosen = [(int(red), int(green), int(blue)) for red, green, blue in colours[:count]]
    if sum(max(colour) < _DARK for colour in chosen) >= min(2, count):
        chosen = []
    usual = [tuple(bytes.fromhex(code)) for code in _OKABE_ITO]
    grid = [each for each in itertools.product(range(0, 256, 36), repeat=3) if max(each) > 2 * _DARK]
    candidates = np.array(usual + grid)
    distances = np.full(len(candidates), np.inf)
    for number in range(count):
        if number == len(chosen):
            free = np.flatnonzero(distances[: len(usual)] > _ALIKE)
            chosen.append(tuple(candidates[free[0] if len(free) else distances.argmax()].tolist()))
        distances = np.minimum(distances, np.linalg.norm((candidates - chosen[number]) @ _AS_SEEN.T, axis=1))
    return chosen


def mask_suffix(scene: Scene) -> str:
    return ".tif" if scene.georeference else ".png"


@contextmanager
def mask_writer(file: BinaryIO, scene: Scene, colours: Sequence[Colour]) -> Iterator[Write]:
    """Class numbers under a palette, in the format of `mask_suffix`. No data is transparent."""
    if scene.georeference:
        with tiff_writer(file, scene, "uint8", colours) as write:
            yield write
    else:
        with png_writer(file, scene, colours) as write:
            yield write


@contextmanager
def png_writer(file: BinaryIO, scene: Scene, colours: Sequence[Colour] = ()) -> Iterator[Write]:
    """Grey without `colours`. Libraries want a PNG's pixels all at once, so its few chunks are made here."""

    def chunk(kind: bytes, content: bytes) -> None:
        file.write(struct.pack(">I", len(content)) + kind + content)
        file.write(struct.pack(">I", zlib.crc32(content, zlib.crc32(kind))))

    def write(band: np.ndarray) -> None:
        # Each row starts with its filter, which is none.
        if content := packer.compress(np.pad(band, ((0, 0), (1, 0))).tobytes()):
            chunk(b"IDAT", content)

    file.write(b"\x89PNG\r\n\x1a\n")
    chunk(b"IHDR", struct.pack(">2I5B", scene.width, scene.height, 8, 3 if colours else 0, 0, 0, 0))
    if colours:
        chunk(b"PLTE", bytes(itertools.chain(*colours)).ljust(3 * 256, b"\0"))
        chunk(b"tRNS", b"\xff" * NOT_MARKED + b"\0")
    if (density := _pixels_a_metre(scene)) and all(1000 <= each < 2**31 - 1 for each in density):
        chunk(b"pHYs", struct.pack(">2IB", *map(round, density), 1))  # Fewer would be rounded too far.
    packer = zlib.compressobj(3)
    yield write
    chunk(b"IDAT", packer.flush())
    chunk(b"IEND", b"")


@contextmanager
def tiff_writer(file: BinaryIO, scene: Scene, dtype: str, colours: Sequence[Colour] = ()) -> Iterator[Write]:
    """GDAL compresses into memory, since it may let a full disk pass without an error."""
    # ImageJ reads no tiles, so only a map has them.
    options: dict[str, Any] = {"tiled": True, **vars(scene.georeference)} if scene.georeference else {}
    options |= {"blockysize": _BLOCK, "compress": "deflate", "nodata": NOT_MARKED if colours else None}
    waiting, top = np.zeros((0, scene.width), dtype), 0

    def write(band: np.ndarray) -> None:
        """Whole blocks only, or GDAL may store one twice."""
        nonlocal waiting, top
        waiting = np.concatenate([waiting, band])
        if rows := len(waiting) if top + len(waiting) == scene.height else len(waiting) // _BLOCK * _BLOCK:
            dataset.write(waiting[None, :rows], window=((top, top + rows), (0, scene.width)))
            waiting, top = waiting[rows:], top + rows

    with gdal() as rasterio, rasterio.MemoryFile() as memory:
        if options.get("gcps"):
            options["crs"] = options["crs"] or rasterio.CRS()
        with memory.open("GTiff", scene.width, scene.height, 1, dtype=dtype, **options) as dataset:
            if colours:
                dataset.write_colormap(1, dict(enumerate(colours)))
            if not scene.georeference and (density := _pixels_a_metre(scene)):
                x, y = (each / 100 for each in density)
                dataset.update_tags(TIFFTAG_XRESOLUTION=x, TIFFTAG_YRESOLUTION=y, TIFFTAG_RESOLUTIONUNIT=3)
            yield write
        file.write(memory.getbuffer())


def sidecar(scene: Scene) -> bytes:
    """The `.aux.xml` for a coordinate system that a GeoTIFF cannot hold, and otherwise nothing."""
    if not ((place := scene.georeference) and place.crs and place.transform):
        return b""
    with gdal() as rasterio, rasterio.Env(GDAL_PAM_ENABLED=False), rasterio.MemoryFile() as memory:
        memory.open("GTiff", 1, 1, 1, place.crs, place.transform, "uint8").close()
        with memory.open() as trial:
            if trial.crs == place.crs:
                return b""
    return f"<PAMDataset><SRS>{escape(place.crs.to_wkt(version='WKT2_2019'))}</SRS></PAMDataset>\n".encode()


def read_picture(path: Path) -> np.ndarray:
    """The numbers in a file that was written here, at any size."""
    import tifffile
    from PIL.PngImagePlugin import PngImageFile

    if path.suffix == ".tif":
        return tifffile.imread(path)
    with PngImageFile(path) as image:
        return np.array(image)


def _pixels_a_metre(scene: Scene) -> list[float]:
    size = scene.pixel_size
    return [1 / (side * METRES[size.unit]) for side in (size.x, size.y)] if size else []
