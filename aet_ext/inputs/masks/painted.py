"""Masks of pixels as one set, whose values compare from file to file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..._support.errors import InputError
from ...images.windows import NOT_MARKED, Window
from .blur import Levels, find_levels, is_blurred
from .legend import BLACK, CLEAR, COLOUR, unpacked
from .marks import Mask, bands
from .rasters import Raster


@dataclass(frozen=True, eq=False)
class Layer:
    """A raster in the terms of its set."""

    raster: Raster
    clear: frozenset[int]
    in_colour: bool = False
    one: int = 1  # What a set bit becomes, in a file of one bit a pixel.
    levels: Levels | None = None

    def values(self, window: Window) -> np.ndarray:
        if self.levels is None:
            return self.translated(self.raster.stored(window))
        wider = window.grown(2).clipped(Window(0, 0, self.raster.height, self.raster.width))
        return self.levels.sharpened(self.translated(self.raster.stored(wider)))[window.within(wider).slices]

    def translated(self, stored: np.ndarray) -> np.ndarray:
        values, palette = stored.astype(np.int32), self.raster.palette
        if self.raster.one_bit and palette is None:
            values *= self.one
        if self.raster.census.values[-1] >= COLOUR:
            values = values if self.in_colour else values & 255
        elif self.in_colour:
            values = COLOUR | values * 0x010101 if palette is None else palette[values]
        values = np.where(stored < 0, stored, values)
        return np.where(np.isin(stored, list(self.clear)), CLEAR, values) if self.clear else values

    def counts(self) -> Counter[int]:
        census, counts = self.raster.census, Counter[int]()
        values = self.translated(census.values)
        if self.levels:  # In a strip three pixels wide, so that no value counts as a thin edge.
            values = self.levels.sharpened(np.tile(values.repeat(3), (3, 1)))[1, 1::3]
        for value, count in zip(values.tolist(), census.counts.tolist(), strict=True):
            counts[value] += int(count)
        return Counter({value: count for value, count in counts.items() if value >= 0 or not self.levels})


class Painted:
    """`clear` has, for each raster, the numbers that count as transparent."""

    def __init__(self, rasters: list[Raster], clear: list[set[int]]) -> None:
        layers = [Layer(each, frozenset(numbers)) for each, numbers in zip(rasters, clear, strict=True)]
        self.colours = _shared_palette(layers)  # Of each value, where the masks have any.
        coloured = [each for each in rasters if not _is_grey(each.census.values)]
        in_colour = bool(coloured) or self.colours is None
        for each in rasters if in_colour else ():
            numbers = {value for value in each.census.values.tolist() if 0 < value < COLOUR} - {255}
            if numbers and each.palette is None and not each.one_bit:
                other = (coloured or [each for each in rasters if each.palette is not None])[0]
                raise InputError(
                    f"the mask {each.name} has numbers and {other.name} has colours: save them in one way"
                )
        layers = [replace(layer, in_colour=in_colour) for layer in layers]
        others = {value for layer in layers if not layer.raster.one_bit for value in layer.counts()}
        one = 255 if in_colour or (255 in others and 1 not in others) or any(map(is_blurred, rasters)) else 1
        self.layers = [replace(layer, one=one) for layer in layers]
        self.blurred = [layer for layer in self.layers if is_blurred(layer.raster)]
        if self.blurred:
            self._sharpen()
        self.each = [layer.counts() for layer in self.layers]
        self.counts = Counter[int]()
        for counts in self.each:
            self.counts.update(counts)
        for layer in self.layers:  # A rare class may be missing from the commonest values of a JPEG.
            self.counts.update(dict.fromkeys(layer.levels.values if layer.levels else (), 0))
        if in_colour:
            self.colours = {value: value for value in self.counts if value >= 0}
        self.in_colour = in_colour

    def colour(self, value: int) -> int | None:
        return (self.colours or {}).get(value)

    def holder(self, value: int) -> str:
        """The name of a mask with that value."""
        pairs = zip(self.layers, self.each, strict=True)
        return next((layer for layer, counts in pairs if value in counts), self.layers[0]).raster.name

    def _sharpen(self) -> None:
        def parts() -> Iterator[np.ndarray]:
            for layer in self.blurred:
                yield from map(layer.values, bands(Window(0, 0, layer.raster.height, layer.raster.width)))

        sharp = {v for layer in self.layers if layer not in self.blurred for v in layer.counts() if v >= 0}
        top = max(max(layer.counts()) for layer in self.blurred)
        levels = find_levels(parts, sorted(sharp), top, self.blurred[0].raster.name)
        self.layers = [replace(each, levels=levels) if each in self.blurred else each for each in self.layers]


class PaintedMask(Mask):
    def __init__(self, layer: Layer, table: dict[int, int], numbered: bool) -> None:
        """`table` gives a value's class. In a `numbered` mask, any other value is an object of class 1."""
        self.name, self.height, self.width = layer.raster.name, layer.raster.height, layer.raster.width
        self._layer, self._table, self.has_objects = layer, table, numbered

    def digest(self) -> str:
        return self._layer.raster.digest

    def _classes(self, window: Window) -> np.ndarray:
        return self._looked_up(self._layer.values(window))

    def _objects(self, window: Window) -> np.ndarray:
        values = self._layer.values(window)
        return np.where(self._looked_up(values) == 1, values, 0)

    def _looked_up(self, values: np.ndarray) -> np.ndarray:
        known, classes = np.array(sorted(self._table.items()), np.int32).T
        places = np.searchsorted(known[:-1], values)
        rest = np.where(values < 0, NOT_MARKED, 1) if self.has_objects else NOT_MARKED
        return np.where(known[places] == values, classes[places], rest)


def _is_grey(values: np.ndarray) -> bool:
    return all(len(set(unpacked(value))) == 1 for value in values[values >= COLOUR].tolist())


def _shared_palette(layers: list[Layer]) -> dict[int, int] | None:
    """The colour of each number. None if the numbers mean nothing, because each file has its own palette."""
    colours: dict[int, int] = {}
    pairs, tight = set(), False
    for layer in layers:
        if (palette := layer.raster.palette) is not None:
            used = [number for number in layer.raster.census.values.tolist() if number not in layer.clear]
            pairs |= {(number, int(palette[number])) for number in used}
            colours = dict(enumerate(palette[:256].tolist())) | colours
            spare = set(palette.tolist()) - {BLACK, *palette[layer.raster.census.values].tolist()}
            tight |= not spare and NOT_MARKED not in layer.clear
            if is_blurred(layer.raster):
                return None
    clash = len(dict(pairs)) < len(pairs)
    moved = len({colour for _, colour in pairs}) < len(pairs)
    return None if clash and (tight or moved) else colours | dict(sorted(pairs))
