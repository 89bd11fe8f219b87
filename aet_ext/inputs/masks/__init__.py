"""Masks as people save them: found, paired with their images, and read as class numbers."""

from .find import find_masks
from .legend import Legend
from .marks import Marks, Mask
from .sorting import has_masks_beside

__all__ = ["Legend", "Marks", "Mask", "find_masks", "has_masks_beside"]
