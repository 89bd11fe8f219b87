"""Rectangles of pixels, by which a scene of any size is read and written."""

from collections.abc import Iterator
from typing import NamedTuple

NOT_MARKED = 255  # In a mask: a pixel with no class, because no one marked it or it holds no data.


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int) -> "Window":
        return Window(
            self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin
        )

    def scaled(self, factor: int) -> "Window":
        return Window(*(factor * each for each in self))

    def clipped(self, other: "Window") -> "Window":
        """What the two share, which may be empty."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(0, bottom - top), max(0, right - left))

    def within(self, outer: "Window") -> "Window":
        """Counted from the corner of `outer`."""
        return Window(self.top - outer.top, self.left - outer.left, self.height, self.width)

    def split(self, height: int, width: int) -> Iterator["Window"]:
        """Row by row. The last of each may be smaller."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Window(top, left, height, width).clipped(self)
