"""Everyday formats, through Pillow: what a file is, which way up, and the colours that a viewer shows."""

import functools
import io
import struct
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms

from ..._support import extras
from .image_format import BadImage
from .samples import Remark, Samples

PIXEL_LIMIT = 250_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
CONVERT_DICOM = 'Convert each file first: tifffile.imwrite("a.tif", pydicom.dcmread("a.dcm").pixel_array)'
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(file: BinaryIO) -> Image.Image:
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
    file.seek(128)
    if file.read(4) == b"DICM":
        raise BadImage(f"is DICOM. {CONVERT_DICOM}")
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
        raise BadImage(
            f"is {height}x{width}, past the limit of {PIXEL_LIMIT // 10**6} megapixels: cut it into tiles. "
            "Only to draw masks may an image be larger, and it must then be a TIFF file"
        )


def is_heif(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8."""
    if image.info.keys().isdisjoint(("exif", "xmp", "Raw profile type exif")):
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
    return image.mode in ("1", "L", "LA", "La", *DEEP_MODES)


def upright(image: Image.Image, turn: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[turn]) if turn in _TO_UPRIGHT else image


def upright_planes(values: np.ndarray, turn: int) -> np.ndarray:
    """`upright` for C x H x W of any type."""
    if turn in (5, 6, 7, 8):
        values = values.swapaxes(1, 2)
    return values[:, :: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def as_samples(image: Image.Image) -> Samples:
    """The values of an image in mode L, RGB or a deep one, or of those with alpha."""
    return Samples(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1), alpha=image.mode in ("LA", "RGBA"))


def as_viewed(image: Image.Image, grey: int) -> tuple[Image.Image, Remark]:
    """An 8-bit image in mode L or RGB, with transparency over that level of grey."""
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
    if alpha is None:
        return image, Remark.NONE
    image = Image.composite(image, Image.new("L", image.size, grey).convert(mode), alpha)
    vanished = image.getcolors(1) and not alpha.getcolors(1) and image.convert("L").getpixel((0, 0)) == grey
    return image, Remark.VANISHED if vanished else Remark.NONE


def deep_to_srgb(samples: Samples) -> Samples:
    """Pillow applies a colour profile to 8 bits only."""
    colour, profile = samples.values[: -1 if samples.alpha else None], samples.profile
    if not (
        profile and len(colour) == 3 and colour.dtype in (np.uint16, np.float32) and _to_srgb(profile, "RGB")
    ):
        return samples
    import imagecodecs

    pixels = np.ascontiguousarray(colour.transpose(1, 2, 0))
    pixels = imagecodecs.cms_transform(
        pixels, profile, imagecodecs.cms_profile("srgb"), colorspace="rgb", outcolorspace="rgb"
    )
    return replace(samples, values=np.concatenate([pixels.transpose(2, 0, 1), samples.values[3:]]))


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a profile that is broken or for another mode.
        return None
