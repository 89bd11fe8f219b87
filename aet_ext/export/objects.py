"""The objects in a mask, with touching ones split at their necks or along their outlines."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

SPECK = 20  # A speck is this many times smaller than the upper quartile of its class's objects in the image.
_GRAIN, _ENOUGH = 12, 5  # Objects of so few pixels do not count in that, if so many others are larger.
_NECK = 0.9  # Between two round parts, a neck is at most this share of the narrower part's width.
_THIN_NECK = 0.5  # The same, beside a long part, whose width may well vary.
_LONG = 3.0  # The elongation past which a part is long.
_JITTER = 0.5  # Pixels by which the grid alone makes a distance vary.
_BUMP = 0.25  # A part with less than this share of its neighbour's width belongs to it.
_OUTLINE, _FAINT_OUTLINE = 128, 64  # Of 255.
# Slices that pair each pixel with a neighbour, and what one differing pair adds to a length, after Crofton.
NEIGHBOURS: tuple[tuple[Any, Any, float], ...] = (
    (np.s_[:, :-1], np.s_[:, 1:], np.pi / 8),
    (np.s_[:-1], np.s_[1:], np.pi / 8),
    (np.s_[:-1, :-1], np.s_[1:, 1:], np.pi / 8 / 2**0.5),
    (np.s_[:-1, 1:], np.s_[1:, :-1], np.pi / 8 / 2**0.5),
)


def find_objects(
    mask: np.ndarray, classes_to_split: Iterable[int], edges: np.ndarray | None = None
) -> np.ndarray:
    """int32 H x W: the objects of those classes, numbered from 1 in reading order, with no specks.

    `edges` is uint8: the probability that a pixel lies on an object's outline.
    """
    parts = split_classes(mask, classes_to_split, edges)
    numbers, first, areas = first_pixels(parts)
    kept = numbers[~are_specks(areas, mask.ravel()[first])]
    final = np.zeros(parts.max() + 1, np.int32)
    final[kept] = np.arange(1, len(kept) + 1)
    return final[parts]


def first_pixels(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers but 0 in reading order, with the flat place of each one's first pixel, and its area."""
    flat = parts.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    numbers, first, runs = np.unique(flat[starts], return_index=True, return_inverse=True)
    areas = np.bincount(runs, np.diff(starts, append=len(flat))).astype(np.int64)
    order = np.argsort(first)
    order = order[numbers[order] > 0]
    return numbers[order], starts[first[order]], areas[order]


def are_specks(areas: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The quartile is moved neither by many specks nor by one lake among ponds."""
    specks = np.zeros(len(areas), bool)
    for number in np.unique(classes):
        own = areas[classes == number]
        # In a noisy image grains can be nearly all of them.
        judged = larger if len(larger := own[own > _GRAIN]) >= _ENOUGH else own
        specks[classes == number] = own * SPECK < np.quantile(judged, 0.75, method="lower")
    return specks


def split_classes(mask: np.ndarray, classes: Iterable[int], edges: np.ndarray | None) -> np.ndarray:
    """int32 H x W, with numbers in no order. An object depends only on the pixels that it is joined to."""
    parts = np.zeros(mask.shape, np.int32)
    for number in classes:
        if (inside := mask == number).any():
            parts[inside] = _split(inside, edges)[inside] + parts.max()
    return parts


class _Contacts(NamedTuple):
    """Where two parts meet."""

    first: np.ndarray
    second: np.ndarray
    neck: np.ndarray  # The greatest depth along it, which is half the neck's width.
    length: np.ndarray
    outline: np.ndarray  # The mean of `edges` along it.

    def between(self, owners: np.ndarray) -> "_Contacts":
        """One for each pair of the parts that `owners` makes of these."""
        low, high = np.sort([owners[self.first], owners[self.second]], 0).astype(np.int64)
        apart = low != high
        pairs, index = np.unique((low * len(owners) + high)[apart], return_inverse=True)
        neck = np.full(len(pairs), -np.inf, self.neck.dtype)
        np.maximum.at(neck, index, self.neck[apart])
        length, total = (
            np.bincount(index, each[apart], len(pairs)) for each in (self.length, self.length * self.outline)
        )
        return _Contacts(*np.divmod(pairs, len(owners)), neck, length, total / length)


def _split(inside: np.ndarray, edges: np.ndarray | None) -> np.ndarray:
    """A watershed cuts at every narrowing. The cuts that are no real necks are then undone."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    depth = _depth(inside)
    if edges is not None:
        # An outline only adds necks: between touching objects, a network that saw few masks often misses it.
        # The cap gives each cell a peak of its own where there is no background, as in a tissue.
        depth = np.minimum(depth, 3 * (_depth(inside & (edges < _OUTLINE)) + 1))
        depth *= 1 - edges / np.float32(256)
    peaks = inside & (depth == ndimage.maximum_filter(depth, 3))
    markers, count = ndimage.label(peaks, np.ones((3, 3)))
    basins = watershed(-depth, markers, mask=inside, connectivity=2)
    radii = np.zeros(count + 1)
    radii[markers[peaks]] = depth[peaks]
    areas, contacts = np.bincount(basins[inside], minlength=count + 1), _contacts(basins, depth, edges)

    owners = np.arange(count + 1, dtype=np.int32)
    owners = _merged(owners, contacts.between(owners), radii, areas, _has_no_neck)
    while True:  # A part that has grown long takes in its ends.
        before, owners = owners, _merged(owners, contacts.between(owners), radii, areas, _is_false_neck)
        if np.array_equal(before, owners):
            return owners[basins]


def _depth(inside: np.ndarray) -> np.ndarray:
    """The distance to the outside. Nothing is known past the image's border, so that makes no neck."""
    from scipy import ndimage

    if inside.all():
        return np.full(inside.shape, max(inside.shape), np.float32)
    return ndimage.distance_transform_edt(inside).astype(np.float32)


class _Cut(NamedTuple):
    """One contact, and the two parts as they are so far."""

    neck: float
    length: float
    outline: float
    narrow: float  # The lesser of their greatest depths.
    wide: float
    elongation: float  # Of the longer one: its area over that of the largest disc inside it.


def _has_no_neck(cut: _Cut) -> bool:
    return cut.neck > min(_NECK * cut.narrow, cut.narrow - _JITTER) or cut.narrow < _BUMP * cut.wide


def _is_false_neck(cut: _Cut) -> bool:
    """Asked once the parts are whole. Holes make necks too, but their cut is longer than a part is wide."""
    is_a_waist = cut.elongation > _LONG and cut.neck > _THIN_NECK * cut.narrow - _JITTER
    return cut.outline < _FAINT_OUTLINE and (is_a_waist or cut.length > 2 * cut.narrow)


def _contacts(basins: np.ndarray, depth: np.ndarray, edges: np.ndarray | None) -> _Contacts:
    found = []
    for here, there, length in NEIGHBOURS:
        at = np.nonzero((basins[here] != basins[there]) & (basins[here] > 0) & (basins[there] > 0))
        neck = np.minimum(depth[here][at], depth[there][at])
        outline = np.zeros_like(neck) if edges is None else np.maximum(edges[here][at], edges[there][at])
        found.append((basins[here][at], basins[there][at], neck, np.full(len(neck), length), outline))
    return _Contacts(*map(np.concatenate, zip(*found, strict=True)))


def _merged(
    owners: np.ndarray,
    contacts: _Contacts,
    radii: np.ndarray,
    areas: np.ndarray,
    belong_together: Callable[[_Cut], bool],
) -> np.ndarray:
    """From the widest contact to the narrowest. A part is known by its deepest basin."""
    parents, radius, area = owners.tolist(), radii.tolist(), np.bincount(owners, areas).tolist()

    def owner(basin: int) -> int:
        while parents[basin] != basin:
            parents[basin] = basin = parents[parents[basin]]
        return basin

    order = np.argsort(-contacts.neck, kind="stable")
    for first, second, neck, length, outline in zip(
        *(each[order].tolist() for each in contacts), strict=True
    ):
        narrow, wide = sorted((owner(first), owner(second)), key=radius.__getitem__)
        long = max(area[each] / (np.pi * max(radius[each], 1) ** 2) for each in (narrow, wide))
        if narrow != wide and belong_together(
            _Cut(neck, length, outline, radius[narrow], radius[wide], long)
        ):
            parents[narrow] = wide
            area[wide] += area[narrow]
    return np.array([owner(basin) for basin in range(len(parents))], np.int32)
