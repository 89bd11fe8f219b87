"""The features of a sample of a folder, which grows until it is the whole folder."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...features.networks import Networks
from ...features.novelty import Novelty
from ...features.space import FeatureSpace, scramble, scrambled
from ...features.views import views_for
from ...images import ImageFormat, Images
from ...images.decode import decode
from ...images.decode.image_format import BadImage
from ...images.originals import Files
from ...images.recent import remembered
from ...inputs.annotations import Annotations, Examples
from ...inputs.inputs import Inputs
from ...inputs.listing import Catalog, Listing
from ...inputs.lottery import by_lot, next_rows
from ..image_task import ImageTask
from ..live import NO_NETWORK, Live, StartOver, Worker, check
from ..open_run import OpenRun
from ..plan.request import Request
from ..prepare import prepare

# The sample's sizes at which the space is fitted anew. It grows in the order in which training samples.
_STAGES, _WARPED = (32, 96, 250, 500, 2000, 6000), 500
# The plan is made again at so many labels, which may show that a turn or finer detail tells classes apart.
_PLANNED_AT, _PLANNING_LABELS = (48, 400), 200
_BATCH, _DRAWN_AHEAD = 8, 48


@dataclass(frozen=True, eq=False)
class _OnDemand(Images):
    """Decoded when asked for, in this process: a pool of others for each small batch would cost more."""

    live: Live | None = None

    def pixels(self, row: int) -> np.ndarray:
        check()
        key, image = (self.originals, row, self.format), self.originals.image(row)
        return remembered(key, lambda: (decode(image, self.format).pixels,))[0]

    def _converted(self, rows: np.ndarray, seed: int | None) -> np.ndarray:
        assert self.live is not None
        batch = np.empty((len(rows), *self.format.shape), self.format.stored_type)
        for index, row in enumerate(rows.tolist()):
            try:
                batch[index] = self.pixels(row)
            except BadImage as error:
                self.live.found_bad(int(np.flatnonzero(self.live.listing.rows == row)[0]), str(error))
                raise StartOver from None
        return batch

    def _streamed(
        self, files: Files, requests: Iterable[tuple[np.ndarray, int | None]]
    ) -> Iterator[np.ndarray]:
        return (self._converted(*each) for each in requests)


@dataclass(frozen=True, eq=False)
class Encoded:
    """One space, with a row for each image of the folder. Rows are filled in as they come."""

    space: FeatureSpace
    novelty: Novelty
    images: Images
    features: Tensor
    novelties: Tensor
    has: Tensor = field(repr=False)

    def add(self, rows: Tensor) -> None:
        if len(rows):
            some = self.images.subset(rows)
            self.features[rows], self.novelties[rows] = (
                self.space.of(some),
                self.novelty.by_cause(some).amax(1),
            )
            self.has[rows] = True


class Growing:
    """`grown` is called whenever enough has changed to be worth a new fit."""

    def __init__(self, live: Live, task: ImageTask, grown: Callable[[], None]) -> None:
        self.live, self.task, self.grown, count = live, task, grown, len(live.listing)
        self.worker = Worker(live, self._step)
        self.known: Annotations = live.listing.annotations
        self.order = scramble(torch.arange(count))
        self.lots: Tensor | None = None
        self.encoded: Encoded | None = None
        self._checksums, self._checked = np.zeros(len(live.listing.originals), np.uint32), 0
        self._planned: tuple[Networks, Images] | None = None
        self._plans = self._position = self._least = self._announced = 0
        self._fitted_at: int | None = None

    def usable(self) -> Tensor:
        return torch.ones(len(self.order), dtype=torch.bool).index_fill(
            0, torch.tensor(list(self.live.bad), dtype=torch.long), False
        )

    def images(self, listing: Listing, format: ImageFormat) -> _OnDemand:
        return _OnDemand(listing.originals, listing.rows, format, None, None, self._checksums, self.live)

    def _step(self) -> bool:
        if self.lots is None:
            self._draw_lots()
        labels = len(self.known.rows) if self.known.class_count > 1 else 0
        plans = 1 + sum(labels >= each for each in _PLANNED_AT)
        if self._planned is None or (self._plans < plans and self._planned[0].pretrained and self._is_seen()):
            is_first = self._planned is None  # That one knows no label.
            self._plan()
            self._plans = 1 if is_first else plans
        assert self._planned is not None
        networks, images = self._planned
        count, start = len(self.order), self._position
        self.worker.say("Looking at the images", int(self.encoded.has.sum()) if self.encoded else 0, count)
        current = None if self._fitted_at is None else self.encoded
        urgent = self._urgent(current) if current else self.order[:0]
        stage = next((each for each in _STAGES if each > start), count)
        end = min(stage, count, start + _BATCH * (1 if start < _WARPED else 4))
        rows = self._readable(self.order[start:end], images)
        if start < _WARPED and len(rows):  # Into the cache, where fitting the space finds them.
            for source in networks.sources.values():
                for view in views_for(networks.config.symmetry, images.format.height == images.format.width):
                    source.of(images.subset(rows), partial(source.of_view, view))
        if current:
            current.add(torch.cat([urgent, rows[~current.has[rows]]]).unique())
        self._position = end
        is_due = (end in _STAGES or end == count) and self._least <= end and self._fitted_at != end
        if is_due and (end <= _STAGES[-1] or not current):
            self._fit_space(networks, images, current)
        elif current and (
            (self.known.labels[urgent] >= 0).any() or end > 1.25 * self._announced or start < end == count
        ):
            self._announced = end
            self.grown()
        return start < count or bool(len(urgent)) or self.lots is None

    def _is_seen(self) -> bool:
        """Planning takes a while, so it waits until the space is a good one."""
        return self._position >= min(_WARPED, len(self.order))

    def _draw_lots(self) -> None:
        """For a second at a time, since it reads every file."""
        listing, until = self.live.listing, time.monotonic() + 1
        while self._checked < len(listing) and time.monotonic() < until:
            row = listing.rows[self._checked]
            try:
                self._checksums[row] = zlib.crc32(listing.originals.content(row))
            except OSError as error:
                self.live.found_bad(self._checked, f"cannot be read: {error.strerror}")
            self._checked += 1
        if self._checked == len(listing):
            self.lots = by_lot(self.images(listing, ImageFormat(1, 1, 3)))
            self.grown()

    def _urgent(self, encoded: Encoded) -> Tensor:
        """Those with a label, and those that will be drawn next."""
        is_labelled, lacks = self.known.labels >= 0, ~encoded.has & self.usable()
        drawn = self.order[:0] if self.lots is None else next_rows(self.lots, is_labelled, _DRAWN_AHEAD)
        rows = torch.cat([self.order[(is_labelled & lacks)[self.order]][: 4 * _BATCH], drawn[lacks[drawn]]])
        return self._readable(rows[: 4 * _BATCH], encoded.images)

    def _readable(self, rows: Tensor, images: Images) -> Tensor:
        assert isinstance(images, _OnDemand)
        for row in set(rows.tolist()) - self.live.bad.keys():
            try:
                images.pixels(int(images.rows[row]))
            except BadImage as error:
                self.live.found_bad(row, str(error))
        return rows[self.usable()[rows]]

    def _plan(self) -> None:
        """As training does, but it decodes only a sample."""
        live, known = self.live, self.known
        self.worker.say("Choosing how to look at the images")
        rows = torch.cat([self.order[:_WARPED], known.balanced(_PLANNING_LABELS, _PLANNING_LABELS)]).unique()
        if known.class_count < 2 or live.pretrained is False or self._planned is None:
            known = replace(known, labels=torch.full_like(known.labels, -1), classes=())
        catalog = Catalog("a sample", {"train": replace(live.listing, annotations=known)})
        growing = self

        class Sampled(Inputs):
            def load(self, listing: Listing, format: ImageFormat) -> Examples:
                return Examples(growing.images(listing, format), listing.annotations)

            def train(self, format: ImageFormat) -> Examples:
                readable = growing._readable(rows, growing.images(live.listing, format))
                return self.load(catalog.train.subset(readable), format)

        inputs = Sampled(replace(live.inputs.given, as_given=True), lambda _: catalog)
        request = Request[OpenRun]([{"training": {"steps": 1}}], pretrained=live.pretrained, task="classify")
        job = prepare(self.task, inputs, request, live.device)[0]
        networks, format = job.networks, job.config.images.format()
        if networks.pretrained is None:  # There is no time to train one, and random filters tell something.
            if self._planned:
                return
            format = job.config.network_images.format()
            networks = Networks(job.config, networks.untrained(job.network_examples.images))
            live.notes = [NO_NETWORK] if live.pretrained is None else []
        before = self._planned and self._planned[0].config
        if not before or any(
            getattr(before, key) != getattr(job.config, key) for key in ("images", "pretrained", "symmetry")
        ):
            self._planned = networks, self.images(live.listing, format)
            self._least, self._position, self._fitted_at = min(self._position, _WARPED), 0, None

    def _fit_space(self, networks: Networks, images: Images, before: Encoded | None) -> None:
        usable, count = self.usable(), len(self.order)
        rows = self.order[: self._position].sort().values
        if not len(rows := rows[usable[rows]]):
            return
        sample = images.subset(scrambled(rows, _STAGES[-1]))
        space = FeatureSpace.fit(networks, sample, len(self.known.rows), len(self.known.classes))
        blank = torch.zeros(count, space.width), torch.zeros(count), torch.zeros(count, dtype=torch.bool)
        encoded = Encoded(space, Novelty.fit(networks, sample), images, *blank)
        wanted = before.has if before else torch.zeros_like(usable).index_fill(0, self.known.rows[:500], True)
        encoded.add(self._readable(wanted.index_fill(0, rows, True).nonzero().squeeze(1), images))
        self.encoded, self._fitted_at, self._announced = encoded, self._position, self._position
        self.grown()
