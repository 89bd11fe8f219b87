"""Masks that are drawn from shapes, with their classes decided once for the whole set."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from ..._support import messages
from ..._support.errors import InputError, reading
from ...images.decode import Original
from ...images.windows import NOT_MARKED, Window
from ..class_names import Vouched
from .fit import Size
from .formats import Drawing
from .legend import BACKGROUND, NO_CLASS, Legend, listed, named_background
from .marks import Mask, remembered
from .names import Names
from .rasters import WHOLE

Label = str | int | None


class DrawnMask(Mask):
    """It can be read once `settle` has given it its classes."""

    def __init__(self, drawing: Drawing, name: str, image: Original, size: Size) -> None:
        self.name, (self.height, self.width) = name, size
        with reading(drawing.path, drawing.format):
            objects = drawing.objects(image, size)
            parts = [(shape, number) for number, each in enumerate(objects, 1) for shape in each]
            parts.sort(
                key=lambda part: part[0].box.height * part[0].box.width * (drawing.format != "LabelMe"),
                reverse=True,
            )
        # LabelMe draws in the file's order. Elsewhere a small shape lies on a large one.
        self.shapes, self._numbers = [shape for shape, _ in parts], [number for _, number in parts]
        self._boxes = np.array([shape.box for shape in self.shapes], int).reshape(-1, 4)
        if not drawing.size and len(self._touching(Window(0, 0, *size))) < len(parts):
            right, bottom = np.concatenate([shape.corners for shape in self.shapes]).max(0)
            raise InputError(
                f"the shapes of {name} need an image of {bottom:.0f}x{right:.0f}, and some lie outside "
                f"theirs of {self.height}x{self.width}: give the image that they were drawn on"
            )

    def settle(self, table: dict[Label, int], rest: int, background: int | None) -> None:
        """`rest` is the class of what no shape covers."""
        self._table = np.array([rest, *(table[shape.label] for shape in self.shapes)], np.uint8)
        self._owners = np.where(
            (self._table == NOT_MARKED) | (self._table == background), 0, [0, *self._numbers]
        )
        self.has_objects = not any(shape.is_stroke for shape in self.shapes)

    def digest(self) -> str:
        digest = xxhash.xxh3_128(f"{self.height}x{self.width}".encode())
        for shape, number in zip(self.shapes, self._numbers, strict=True):
            digest.update(ascii((shape.label, number, shape.box)).encode() + shape.content)
        return digest.hexdigest()

    def _classes(self, window: Window) -> np.ndarray:
        return self._table[self._topmost(window)]

    def _objects(self, window: Window) -> np.ndarray:
        return self._owners[self._topmost(window)]

    def _topmost(self, window: Window) -> np.ndarray:
        """Each pixel's shape, counted from 1."""
        if self.height * self.width > WHOLE:
            return self._drawn(window)
        return remembered(self, lambda: self._drawn(Window(0, 0, self.height, self.width)))[window.slices]

    def _drawn(self, window: Window) -> np.ndarray:
        canvas = np.zeros((window.height, window.width), np.min_scalar_type(len(self.shapes)))
        for place in self._touching(window).tolist():
            shape = self.shapes[place]
            part = shape.box.clipped(window)
            # Tools round differently left of their origin, so all but a huge shape are drawn whole.
            frame = shape.box.clipped(Window(0, 0, self.height, self.width))
            frame = frame if frame.height * frame.width <= WHOLE // 4 else part
            canvas[part.within(window).slices][shape.draw(frame)[part.within(frame).slices]] = place + 1
        return canvas

    def _touching(self, window: Window) -> np.ndarray:
        starts, ends = self._boxes[:, :2], self._boxes[:, :2] + self._boxes[:, 2:]
        return np.flatnonzero(((starts < (window.bottom, window.right)) & (ends > window[:2])).all(1))


def settle(
    masks: list[DrawnMask], names: Names, ignore: str | None, legend: Legend | None, from_zero: bool
) -> tuple[Legend, str]:
    """Gives the masks their classes, and says how. `from_zero` is for YOLO, whose 0 is its first object."""
    holders = {shape.label: mask.name for mask in reversed(masks) for shape in mask.shapes}
    named = _named(holders, names.classes or (legend.classes if legend else ()), legend, from_zero)
    if ignore not in (None, "none", "0", "255", *named.values()):
        raise InputError(
            f"{messages.option('ignore')} must be none, 0 for what no shape covers, or one of the shapes' "
            f"classes, which are {listed(sorted(set(named.values())))}"
        )
    dropped = {ignore, *(legend.ignored if legend else ())} - {"0", "none"}
    kept = {
        label: name
        for label, name in named.items()
        if name not in dropped and (ignore == "none" or not NO_CLASS.fullmatch(name))
    }
    shapes = [shape for mask in masks for shape in mask.shapes if shape.label in kept]
    strokes = bool(shapes) and all(shape.is_stroke for shape in shapes)
    is_partial = strokes or any(map(BACKGROUND.fullmatch, kept.values()))
    if ignore in ("0", "none"):
        is_partial = ignore == "0"
    elif legend and not legend.values and {"0", "none"} & set(legend.ignored):
        is_partial = "0" in legend.ignored

    known = legend or _new_legend(masks, kept.values(), names, is_partial, ignore)
    table: dict[Label, int] = dict.fromkeys(named, NOT_MARKED)
    for label, name in kept.items():
        if (number := known.find(name)) is None:
            if legend:
                raise legend.unknown(holders[label], f"the class {name!r}")
            raise InputError(f"{holders[label]} has the class {name!r}, which {names.origin} does not name")
        table[label] = number
    rest = NOT_MARKED if is_partial or known.background is None else known.background
    for mask in masks:
        mask.settle(table, rest, known.background)
    outside = "not labelled" if rest == NOT_MARKED else known.classes[rest]
    return known, f"shapes of {listed(sorted(set(kept.values()))) or 'no class'}, and the rest is {outside}"


def find_yolo_names(folders: Iterable[Path]) -> Names:
    """Those in a data set's YAML file."""
    import yaml  # type: ignore[import-untyped]

    for path in (path for folder in folders for path in sorted(folder.glob("*.y*ml"))):
        with reading(path, "YAML"):
            content = yaml.safe_load(path.read_bytes())
            if isinstance(content, dict) and (names := content.get("names")):
                return Names(tuple(str(names[number]) for number in range(len(names))), str(path))
    return Names()


def _named(
    holders: dict[Label, str], classes: tuple[str, ...], legend: Legend | None, from_zero: bool
) -> dict[Label, str]:
    """A name for shapes that have only a number, or nothing."""
    things = [name for name in classes if not BACKGROUND.fullmatch(name)]
    numbers = [label for label in holders if isinstance(label, int)]
    named: dict[Label, str] = {label: label for label in holders if isinstance(label, str)}
    real = [name for name in named.values() if not (BACKGROUND.fullmatch(name) or NO_CLASS.fullmatch(name))]
    if None in holders:
        if real or numbers or len(things) > 1:
            raise InputError(
                f"{holders[None]} has shapes with no class, and there are several classes: "
                "give each shape one, or delete it"
            )
        named[None] = things[0] if things else "object"
    # A list of names may have the background first, though YOLO's numbers leave it out.
    if (
        from_zero
        and numbers
        and max(numbers) < len(things)
        and (0 in numbers or (legend and legend.classes is classes))
    ):
        classes = tuple(things)
    for number in numbers:
        is_plain = not classes or str(number) in classes
        if not is_plain and number >= len(classes):
            raise InputError(
                f"{holders[number]} has the class {number}, but only {listed(classes)} are named"
            )
        named[number] = str(number) if is_plain else classes[number]
    return named


def _new_legend(
    masks: list[DrawnMask], found: Iterable[str], names: Names, is_partial: bool, ignore: str | None
) -> Legend:
    def order(name: str) -> tuple[bool, str]:
        return not BACKGROUND.fullmatch(name), re.sub(r"\d+", lambda n: n[0].zfill(9), name.casefold())

    classes = names.classes or tuple(sorted(set(found), key=order))
    if twins := Vouched(names.classes).twins(classes):
        raise InputError(
            f"the class {twins[0]!r} is also spelt {twins[1]!r} in the shapes: name the classes with "
            f"{messages.option('classes')} to make them one"
        )
    if not is_partial and named_background(classes) is None:
        classes = ("background", *classes)
    if len(classes) < 2:
        rest = f", or pass {messages.option('ignore', 'none')} if the rest is the background" * is_partial
        raise InputError(
            f"only {listed(classes) or 'nothing'} is marked in {listed((mask.name for mask in masks), 3)}. "
            f"Mark two classes or more{rest}"
        )
    return Legend(classes, background=named_background(classes), ignored=(ignore,) if ignore else ())
