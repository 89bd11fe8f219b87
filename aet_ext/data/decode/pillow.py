"""Everyday formats, through Pillow: what a file is, which way up, and the colours that a viewer shows."""

import functools
import io
import struct
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from ..._support import extras
from .depth import stretch
from .image_format import BadImage

PIXEL_LIMIT = 250_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def open_image(file: IO[bytes]) -> Image.Image:
    """Reads the header and decodes nothing.

    `Image.open` would refuse a 200-megapixel phone's pictures, by a limit that is not ours to change.
    """
    file.seek(0)
    start = file.read(16)
    for opener, accepts in openers():
        if accepts(start) is True:
            file.seek(0)
            try:
                image = opener(file, "")
            except SyntaxError:  # How a format says that the file is not its own.
                continue
            check_pixel_limit(image.height, image.width)
            return image
    if not start:
        raise BadImage("is empty")
    if is_heif(start) and not extras.installed("heic"):
        raise BadImage(f"is HEIC, which needs {extras.advice('heic')}")
    raise BadImage("is not an image in a known format, or its header is damaged")


@functools.cache
def openers() -> list[Any]:
    """Pillow's class for each format that can be read here, with its test of a file's first bytes."""
    Image.init()
    found: list[Any] = [Image.OPEN[name] for name in _FORMATS if name in Image.OPEN]
    if extras.installed("heic"):
        from pillow_heif import HeifImageFile

        found.append((HeifImageFile, is_heif))
    return found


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


def is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return image.mode in ("1", "L", "LA", "La", *_DEEP_MODES)


def as_viewed(image: Image.Image) -> Image.Image:
    """Mode L or RGB, with transparency over white."""
    if image.mode in _DEEP_MODES:
        return Image.fromarray(stretch(np.asarray(image)))
    mode = "L" if is_grey(image) else "RGB"
    profile = image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in (mode, "CMYK"):
        image = image.convert(mode)
    if profile and mode == "RGB" and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != mode:
        image = image.convert(mode)
    return image if alpha is None else Image.composite(image, Image.new(mode, image.size, "white"), alpha)


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a profile that is broken or for another mode.
        return None
