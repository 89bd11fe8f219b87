"""What the values of masks mean, as a run stores it, and how a value is spelt."""

import re
from collections.abc import Iterable

import msgspec

from ..._support.errors import InputError
from ...images.windows import NOT_MARKED
from ..class_names import spelling_key

# Any pixel of a mask is one int32, its value: a number, `COLOUR` plus 0xRRGGBB, or `CLEAR`.
COLOUR, CLEAR = 1 << 30, -1
BLACK, WHITE = COLOUR, COLOUR | 0xFFFFFF
BACKGROUND = re.compile(r"_*(back.?ground|bg|bkg|matrix)_*", re.IGNORECASE)
NO_CLASS = re.compile(r"_*(ignored?|void|un.?labell?ed|not.?labell?ed|no.?data)_*", re.IGNORECASE)


class Legend(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The classes of a set of masks, in the order of their numbers.

    Attributes:
        colours: The user's own, or none.
        background: The class that has no objects.
        values: What stood for each class in the masks, such as "5" or "#ff0000". None do in polygons.
        ignored: The values that meant "not labelled", or "none" if the caller said that none does.
        gaps: Numbers that are no class, and only let later classes keep the user's numbers.
        strokes: Whether the masks were a few marks, with the rest left at 0.
        numbered: Whether they had one number an object.
    """

    classes: tuple[str, ...]
    colours: tuple[tuple[int, int, int], ...] = ()
    background: int | None = None
    values: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    gaps: tuple[int, ...] = ()
    strokes: bool = False
    numbered: bool = False

    def __post_init__(self) -> None:
        count = len(self.classes)
        if not 2 <= count <= NOT_MARKED:
            raise InputError(f"masks must have 2 to {NOT_MARKED} classes, not {count:,}")
        if {len(self.colours), len(self.values)} - {0, count} or (self.background or 0) not in range(count):
            raise InputError(f"the legend's colours, values or background do not fit its {count} classes")

    @property
    def used(self) -> list[int]:
        """The numbers of the real classes."""
        return [number for number in range(len(self.classes)) if number not in self.gaps]

    def find(self, name: str) -> int | None:
        """The number of the class with that name, however it is spelt."""
        if name in self.classes:
            return self.classes.index(name)
        alike = [n for n, own in enumerate(self.classes) if spelling_key(own) == spelling_key(name)]
        return alike[0] if alike else self.background if BACKGROUND.fullmatch(name) else None

    def unknown(self, mask: str, what: str) -> InputError:
        stored = self.values or self.classes
        known = (
            self.classes[n] if stored[n] in ("", self.classes[n]) else f"{self.classes[n]} ({stored[n]})"
            for n in self.used
        )
        return InputError(f"{mask} has {what}, which the run does not know. Its classes are {listed(known)}")


def named_background(classes: tuple[str, ...]) -> int | None:
    return next((number for number, name in enumerate(classes) if BACKGROUND.fullmatch(name)), None)


def spelt(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def parsed(text: str) -> int | None:
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        return COLOUR | int(text[1:], 16)
    return int(text) if re.fullmatch("-?[0-9]{1,9}", text) else None


def packed(red: int, green: int, blue: int) -> int:
    return COLOUR | red << 16 | green << 8 | blue


def unpacked(colour: int) -> tuple[int, int, int]:
    return colour >> 16 & 255, colour >> 8 & 255, colour & 255


def listed(items: Iterable[object], most: int = 12) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
