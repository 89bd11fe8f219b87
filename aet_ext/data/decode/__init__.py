"""One image to upright 8-bit pixels, or to the reason why not."""

import io
import math
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from .depth import over_white, scale, stretch
from .image_format import CENTRE, BadImage, ImageFormat, fit
from .pillow import as_viewed, is_grey, open_image, orientation
from .tiff import open_sampled_tiff

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SMALL_FILE = 1 << 22  # Bytes. Larger files are not read whole before their header has been judged.


class Header(NamedTuple):
    height: int  # Upright.
    width: int
    channels: int


class Decoded(NamedTuple):
    pixels: np.ndarray  # C x H x W
    checksum: int  # Of the file's bytes.
    was_colour: bool


def unread_file(image: Image.Image) -> str | None:
    """The file behind an image fresh from `Image.open`. Reading that leaves the caller's image as it is."""
    path = getattr(image, "filename", None)
    unread = getattr(image, "tile", None) and not getattr(image, "decoderconfig", None) and image.tell() == 0
    return os.fsdecode(path) if unread and path and os.path.isfile(path) else None


def read_header(image: str | Image.Image | np.ndarray) -> Header:
    if isinstance(image, np.ndarray):
        return Header(image.shape[1], image.shape[2], image.shape[0])
    if isinstance(image, str):
        return _file_header(image)
    if path := unread_file(image):
        return _file_header(path)
    with _as_bad_image():
        picture = _viewed_upright(image)
    return Header(picture.height, picture.width, len(picture.getbands()))


def _file_header(path: str) -> Header:
    with _opened(path) as file:
        if tiff := open_sampled_tiff(file):
            height, width, channels, turn = tiff.height, tiff.width, tiff.channels, tiff.orientation
        else:
            image = open_image(file)
            (width, height), channels, turn = image.size, 1 if is_grey(image) else 3, orientation(image)
            if image.format == "TIFF":  # Whether `size` is already upright depends on Pillow's version.
                width, height = image.getexif()[256], image.getexif()[257]
    return Header(width, height, channels) if turn >= 5 else Header(height, width, channels)


def decode(path: str, format: ImageFormat, place: tuple[float, float] = CENTRE) -> Decoded:
    with _opened(path) as file:
        picture = _upright_picture(file, format)
        file.seek(0)
        checksum = 0
        while block := file.read(_SMALL_FILE):
            checksum = zlib.crc32(block, checksum)
    was_colour = picture.shape[-1] == 3 if isinstance(picture, np.ndarray) else picture.mode == "RGB"
    return Decoded(fit(picture, format, place), checksum, was_colour)


def decode_held(
    image: Image.Image | np.ndarray, format: ImageFormat, place: tuple[float, float], white: float | None
) -> Decoded:
    """A Pillow image, or C x H x W samples. Those are stretched, unless `white` says what they run up to."""
    if isinstance(image, np.ndarray):
        pixels = stretch(image) if white is None else scale(image, white)
        if pixels.shape != format.shape:
            pixels = fit(pixels.transpose(1, 2, 0), format, place)
        return Decoded(pixels, 0, len(image) == 3)
    if path := unread_file(image):
        return decode(path, format, place)
    with _as_bad_image():
        picture = _viewed_upright(image)
    return Decoded(fit(picture, format, place), 0, picture.mode == "RGB")


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    with _as_bad_image():
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BadImage("is not a regular file")
        small = status.st_size <= _SMALL_FILE
        with open(path, "rb", buffering=0 if small else -1) as file:
            yield io.BytesIO(file.read()) if small else file


@contextmanager
def _as_bad_image() -> Iterator[None]:
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Decoders answer damage with a dozen kinds of exception.
        raise BadImage(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _upright_picture(file: IO[bytes], format: ImageFormat) -> Image.Image | np.ndarray:
    if tiff := open_sampled_tiff(file):
        return _upright_samples(tiff.pixels(), tiff.orientation)
    image = open_image(file)
    if image.format == "PNG" and (samples := _deep_png_samples(image, file)) is not None:
        pixels = over_white(samples) if samples.shape[-1] in (2, 4) else stretch(samples)
        return _upright_samples(pixels, orientation(image))
    # JPEG can decode at a fraction of its size. Twice what is needed leaves the filtering to the resize.
    factor = 2 * max(format.height, format.width) / min(image.size)
    if format.resize and factor <= 0.5 and image.format in ("JPEG", "MPO"):
        image.draft(None, (math.ceil(image.width * factor), math.ceil(image.height * factor)))
    return _viewed_upright(image)


def _viewed_upright(image: Image.Image) -> Image.Image:
    if not (image.height and image.width):
        raise BadImage("is empty")
    image.load()
    turn = 1 if image.format == "TIFF" else orientation(image)  # Loading has turned a TIFF already.
    image = as_viewed(image)
    return image.transpose(_TO_UPRIGHT[turn]) if turn in _TO_UPRIGHT else image


def _upright_samples(pixels: np.ndarray, turn: int) -> np.ndarray:
    if turn not in _TO_UPRIGHT:
        return pixels
    planes = (Image.fromarray(plane).transpose(_TO_UPRIGHT[turn]) for plane in np.moveaxis(pixels, -1, 0))
    return np.stack([np.asarray(plane) for plane in planes], axis=-1)


def _deep_png_samples(image: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    """All 16 bits of a PNG with several channels, of which Pillow keeps the high 8."""
    codec, extents, offset, raw_mode = image.tile[0]  # type: ignore[attr-defined]
    if raw_mode not in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return None
    if raw_mode == "LA;16B":  # Its four bytes a pixel pass through as they are.
        image.tile = [type(image.tile[0])(codec, extents, offset, "RGBA")]  # type: ignore[attr-defined]
        return np.asarray(image).view(">u2")
    high = np.asarray(image).astype(np.uint16)
    low = open_image(file)  # Read with the other byte order, the same decoder keeps the low 8.
    low.tile = [type(low.tile[0])(codec, extents, offset, raw_mode[:-1] + "L")]  # type: ignore[attr-defined]
    return high << 8 | np.asarray(low)
