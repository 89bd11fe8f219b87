"""The few real values of masks that JPEG or smooth resizing has blurred."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ..._support.errors import InputError
from .legend import CLEAR, COLOUR, spelt
from .rasters import Raster

# Distances between values, in levels of 8 bits in the channel that differs most.
_SAME, _APART, _OFF_A_BLEND = 8, 24, 48
_UNSURE = -2


def is_blurred(raster: Raster) -> bool:
    values, ramps = raster.census.values, raster.census.ramps
    return raster.lossy or (ramps > 0.12 and len(values) > 4 and np.ptp(values[values >= 0]) > 2 * _APART)


def channels(values: np.ndarray, unit: float = 1) -> np.ndarray:
    """With a last axis of one number, or of red, green and blue."""
    if values.max() < COLOUR:
        return values[..., None] / np.float32(unit)
    return (values[..., None] >> np.array([16, 8, 0], np.int32) & 255).astype(np.float32)


@dataclass(frozen=True)
class Levels:
    values: tuple[int, ...]
    unit: float  # Of the masks' values, to a level of 8 bits.

    def sharpened(self, values: np.ndarray) -> np.ndarray:
        """Each pixel at its level, or negative where it lies between them."""
        from scipy import ndimage

        points, result = channels(np.array(self.values), self.unit), np.full(values.shape, _UNSURE, np.int32)
        seen, places = np.unique(values, return_inverse=True)
        pixels = channels(np.maximum(seen, COLOUR if points.shape[1] == 3 else 0), self.unit)
        for number, (level, point) in enumerate(zip(self.values, points, strict=True)):
            others, distances = np.delete(points, number, 0), _distance(pixels, point)
            if _off_blends(point, others) <= _APART:  # The edge of two other classes passes through it.
                near = ndimage.binary_opening((distances <= 1.5 * _SAME)[places], np.ones((3, 3)))
            else:
                near = (distances <= _distance(others, point).min(initial=255) / 4)[places]
            result[near] = level
        return np.where(values < 0, CLEAR, result)


def find_levels(parts: Callable[[], Iterable[np.ndarray]], sharp: list[int], top: int, name: str) -> Levels:
    """`parts` yields the blurred masks, whose largest value is `top`. Other masks have the values `sharp`."""
    from scipy import ndimage

    unit = top / 255 if 255 < top < COLOUR else 1
    tallies = [Counter[int]() for _ in range(3)]
    for part in parts():
        spans = ndimage.morphological_gradient(channels(part, unit), size=(3, 3, 1)).max(-1)
        for tally, most in zip(tallies, (np.inf, _SAME, 1.5 * _APART), strict=True):
            seen, times = np.unique(part[(spans <= most) & (part >= 0)], return_counts=True)
            tally.update(dict(zip(seen.tolist(), times.tolist(), strict=True)))
    values, in_colour = np.array(list(tallies[0])), top >= COLOUR
    counts, flats, calms = (np.array([tally[value] for value in tallies[0]]) for tally in tallies)
    points, votes = channels(values, unit), 4 * flats + calms
    if not in_colour:  # A class that is too thin to be flat anywhere still gives the brightest value.
        votes[values.argmax()] += 1

    levels, free = list(sharp), votes > 0
    for point in channels(np.array(sharp), unit) if sharp else ():
        free &= _distance(points, point) > _APART
    while free.any() and len(levels) < 48:
        near = _distance(points, points[best := int(np.argmax(votes * free))])
        real = flats[near <= _SAME].sum() >= max(9, counts[near <= _SAME].sum() / 4)
        if not in_colour:  # Small areas are never flat, but they make a peak, as edges do not.
            own, calm = counts[near <= 2 * _SAME].sum(), calms[near <= 2 * _SAME].sum()
            is_peak = own > 0.6 * counts[near <= 4 * _SAME].sum() and calm >= max(20, own / 50)
            real |= is_peak or top - values[best] <= _APART * unit
        elif not real and levels and calms[near <= _APART].sum() >= 9:
            real = _off_blends(points[best], channels(np.array(levels))) > _OFF_A_BLEND
        levels += [int(values[best])] if real else []
        free &= near > (_APART if real else _SAME)

    found = channels(np.array(levels or [top]), unit)
    if any(_distance(first, second) <= _APART for first, second in itertools.combinations(found, 2)):
        raise InputError(
            f"the mask {name} is blurred, and other masks have values as close as "
            f"{' and '.join(map(spelt, sorted(sharp)[:2]))}: save them all with the same values, as PNG"
        )
    marked = _distance(points, found[0]) > _APART
    placed = functools.reduce(np.minimum, (_distance(points, point) for point in found)) <= _APART
    if len(levels) == 1 and top < COLOUR and 0 < top <= _APART:
        raise InputError(f"the mask {name} is a JPEG of class numbers, which that blurs: save it as PNG")
    is_lost = counts[~placed][_off_blends(points[~placed], found) > 2 * _OFF_A_BLEND].sum() >= 20
    if not 0 < len(levels) < 48 or is_lost or counts[marked & placed].sum() < 0.2 * counts[marked].sum():
        raise InputError(
            f"{name} looks like a photograph, or a mask that is too blurred to tell its classes. "
            "Save masks as PNG, and resize them by the nearest neighbour"
        )
    if top < COLOUR:  # JPEG may leave black or white a little off.
        levels = [0 if v <= _SAME else 255 if 255 - _SAME <= v < 255 else v for v in levels]
    return Levels(tuple(sorted(levels)), unit)


def _distance(points: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.abs(points - point).max(-1)


def _off_blends(points: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How far each is from the nearest mixture of two levels."""
    least = np.full(points.shape[:-1], np.inf)
    for first, second in itertools.combinations_with_replacement(levels, 2):
        step = second - first
        share = np.clip((points - first) @ step / max(1, step @ step), 0, 1)
        least = np.minimum(least, _distance(points, first + share[..., None] * step))
    return least
