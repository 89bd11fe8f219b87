"""An image file's header: what it is by content, how large, which way up."""

import functools
import struct
from typing import IO

from PIL import ExifTags, Image, UnidentifiedImageError

from .._support import extras
from .image_format import BadImage

PIXEL_LIMIT = 250_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")


def open_image(file: IO[bytes]) -> Image.Image:
    """Reads the header and decodes nothing."""
    try:
        image = Image.open(file, formats=prepare_pillow())
    except Image.DecompressionBombError as error:
        raise BadImage(f"is past the limit of {PIXEL_LIMIT // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        file.seek(0)
        start = file.read(12)
        if not start:
            raise BadImage("is empty") from error
        if is_heif(start) and "HEIF" not in prepare_pillow():
            raise BadImage(f"is HEIC, which needs {extras.advice('heic')}") from error
        raise BadImage("is not an image in a known format, or its header is damaged") from error
    check_pixel_limit(image.height, image.width)
    return image


def check_pixel_limit(height: int, width: int) -> None:
    if height * width > PIXEL_LIMIT:
        raise BadImage(f"is {height}x{width}, past the limit of {PIXEL_LIMIT // 10**6} megapixels")


def is_heif(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8."""
    if image.format != "TIFF" and image.info.keys().isdisjoint(("exif", "xmp", "Raw profile type exif")):
        return 1  # Asking anyway is slow, and makes Pillow decode a whole PNG.
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # Viewers show a picture with broken metadata as it is stored.
        return 1
    return int(value) if value is not None and value in range(1, 9) else 1


@functools.cache
def prepare_pillow() -> tuple[str, ...]:
    """Returns the formats that can be read here."""
    if extras.installed("heic"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit refuses a 200-megapixel phone's pictures.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, PIXEL_LIMIT)
    return tuple(name for name in _FORMATS if name in Image.OPEN)
