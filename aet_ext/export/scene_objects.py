"""A scene's objects, found a strip at a time and measured, so that one that crosses strips counts once."""

from collections.abc import Callable, Sequence

import numpy as np

from .objects import NEIGHBOURS, are_specks, first_pixels, split_classes

_STRIP_PIXELS, _FEWEST_ROWS = 1 << 23, 512
_MARGIN = 128  # Rows that a strip sees past each end. Objects that fit in them are split as in one piece.
MEASURES = np.dtype(
    [("class", "u1"), ("object", "i4"), ("area", "i8"), ("x", "f8"), ("y", "f8")]
    + [(name, "i4") for name in ("left", "top", "width", "height")]
    + [("perimeter", "f8"), ("on_border", "?")]
)


class SceneObjects:
    """Takes a mask's bands from top to bottom. Each strip's pieces are numbered, and kept compressed."""

    def __init__(self, height: int, width: int, classes: Sequence[int]) -> None:
        self._height, self._width, self._classes = height, width, classes
        self._rows = max(_FEWEST_ROWS, _STRIP_PIXELS // width)
        self._held: list[np.ndarray] = []  # Bands of classes and any edges, from a margin above `_done`.
        self._done = self._given = self._count = 0
        self._strips: list[bytes] = []
        self._seam = np.zeros((0, width), np.int32)  # The last strip's view of the rows around its end.
        self._areas, self._kinds = [np.zeros(1, np.int64)], [np.zeros(1, np.uint8)]  # Of pieces, from 0.
        self._links = [np.zeros((2, 0), np.int64)]

    def add(self, classes: np.ndarray, edges: np.ndarray | None) -> None:
        self._held.append(np.stack([classes] if edges is None else [classes, edges]))
        self._given += len(classes)
        while self._done < self._height and self._given >= min(
            self._height, self._done + self._rows + _MARGIN
        ):
            self._split_strip()

    def finish(self, write: Callable[[np.ndarray], None]) -> tuple[np.ndarray, int]:
        """Writes the objects' numbers, band by band. Gives their `MEASURES`, and the number of specks."""
        from imagecodecs import zstd_decode
        from scipy.sparse import coo_array, csgraph

        links, size = np.concatenate(self._links, 1), self._count + 1
        graph = coo_array((np.ones(links.shape[1]), tuple(links)), (size, size))
        owners = csgraph.connected_components(graph, directed=False)[1]
        first = np.sort(np.unique(owners, return_index=True)[1])[1:]
        areas, kinds = np.bincount(owners, np.concatenate(self._areas)), np.concatenate(self._kinds)
        kept = first[~are_specks(areas[owners[first]], kinds[first])]
        numbers = np.zeros(size, np.int32)
        numbers[owners[kept]] = np.arange(1, len(kept) + 1)
        numbers, ruler = numbers[owners], _Ruler(len(kept), self._height, self._width)
        for strip in self._strips:
            band = numbers[np.frombuffer(zstd_decode(strip), np.int32)].reshape(-1, self._width)
            write(band)
            ruler.add(band)
        return ruler.measures(kinds[kept]), len(first) - len(kept)

    def _split_strip(self) -> None:
        from imagecodecs import zstd_encode

        held, top = np.concatenate(self._held, 1), min(self._done, _MARGIN)
        bottom = top + min(self._rows, self._height - self._done)
        classes, *edges = held[:, : bottom + _MARGIN]
        parts = split_classes(classes, self._classes, edges[0] if edges else None)
        own, first, areas = first_pixels(parts[top:bottom])
        numbers = np.zeros(parts.max() + 1, np.int32)
        numbers[own] = self._count + 1 + np.arange(len(own))
        pieces, reach = numbers[parts], _MARGIN // 2
        if top:
            here = pieces[top - reach : top + reach]
            self._links += [_best_matches(self._seam, here), _best_matches(here, self._seam)]
        self._seam = pieces[bottom - reach : bottom + reach].copy()
        self._strips.append(bytes(zstd_encode(pieces[top:bottom], 1)))
        self._areas.append(areas)
        self._kinds.append(classes[top:bottom].ravel()[first])
        self._held = [held[:, bottom - _MARGIN :].copy()]
        self._done, self._count = self._done + bottom - top, self._count + len(own)


def _best_matches(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """2 x N: each of our pieces with the one that most of it is in their view, unless that is none."""
    pairs, counts = np.unique(ours[ours > 0].astype(np.int64) << 32 | theirs[ours > 0], return_counts=True)
    links = np.stack(np.divmod(pairs[np.argsort(-counts, kind="stable")], 1 << 32))
    links = links[:, np.unique(links[0], return_index=True)[1]]
    return links[:, links[1] > 0]


class _Ruler:
    """Measures that add up over bands."""

    def __init__(self, count: int, height: int, width: int) -> None:
        self._size, self._top, self._above = (width, height), 0, np.zeros((1, width), np.int32)
        self._areas, self._perimeters = np.zeros((2, count + 1))
        self._sums, self._ends = np.zeros((2, 2, count + 1))  # By x and y.
        self._starts = np.full((2, count + 1), np.inf)

    def add(self, band: np.ndarray) -> None:
        is_last = self._top + len(band) == self._size[1]
        framed = np.pad(np.concatenate([self._above, band]), ((0, int(is_last)), (1, 1)))
        for direction, (here, there, length) in enumerate(NEIGHBOURS):
            rows = framed if direction else framed[1:]  # Pairs within the row above were counted with it.
            differ = rows[here] != rows[there]
            for side in (here, there):
                self._perimeters += length * np.bincount(rows[side][differ], minlength=len(self._areas))
        # Runs of one number along a row. The frame ends each one.
        y, x = np.nonzero(framed[1:, 1:] != framed[1:, :-1])
        runs = np.flatnonzero(framed[y + 1, x + 1])
        numbers, left, right, y = band[y[runs], x[runs]], x[runs], x[runs + 1], y[runs] + self._top
        self._areas += np.bincount(numbers, right - left, len(self._areas))
        for axis, (start, end) in enumerate([(left, right), (y, y + 1)]):
            self._sums[axis] += np.bincount(numbers, (right - left) * (start + end - 1) / 2, len(self._areas))
            np.minimum.at(self._starts[axis], numbers, start.astype(float))
            np.maximum.at(self._ends[axis], numbers, end.astype(float))
        self._top, self._above = self._top + len(band), band[-1:].copy()

    def measures(self, classes: np.ndarray) -> np.ndarray:
        areas, starts, ends = self._areas[1:], self._starts[:, 1:], self._ends[:, 1:]
        on_border = ((starts == 0) | (ends == np.reshape(self._size, (2, 1)))).any(0)
        columns = [classes, np.arange(1, len(areas) + 1), areas, *self._sums[:, 1:] / areas, *starts]
        return np.rec.fromarrays([*columns, *ends - starts, self._perimeters[1:], on_border], MEASURES)
