"""Any Pillow mode to the 8-bit grey or sRGB that a viewer shows."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

from .depth import stretch

_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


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
