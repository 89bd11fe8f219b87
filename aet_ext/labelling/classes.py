"""Labelling whole images: the screens of cards that the page shows, and the labels that it sends."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import msgspec
import numpy as np
import torch

from .._support.errors import InputError
from ..features.pretrained import as_colour
from ..inputs.inputs import Given
from ..tasks.registry import find_task
from .desk import Change, Desk, Natural, as_picture
from .finishing import Finishing
from .folder import Folder
from .labels import Labels

if TYPE_CHECKING:
    from ..tasks.classify.live import LiveClassifier

_WITH_NO_GUESS = 16  # Each of these takes a key, so the first screen is a short one.


class Label(Change):
    """An image that is in `only_if` changes only if it has that label, since another tab may know better."""

    labels: dict[str, str | None]
    only_if: dict[str, str | None] = {}


class Skip(Change):
    images: list[str]
    skipped: bool


class Screen(msgspec.Struct):
    """`rows` are those to leave out; or for the view "these", the ones to give."""

    view: Literal["suggested", "doubtful", "novel", "suspects", "class", "skipped", "bad", "these"]
    count: Annotated[int, msgspec.Meta(ge=1, le=500)]
    rows: list[Natural] = []
    name: str = ""


class Picture(msgspec.Struct):
    row: Natural
    side: Annotated[int, msgspec.Meta(ge=16, le=2048)]


class ClassDesk(Desk):
    changes = Label | Skip
    store: Labels
    live: "LiveClassifier"

    def __init__(self, folder: Folder, given: Given, pretrained: bool | None, device: torch.device) -> None:
        store = Labels(folder, given)
        live = cast("LiveClassifier", find_task("classify").live(store.inputs, pretrained, device))
        super().__init__(folder, store, live, Finishing(folder, given.images, pretrained, device))
        self.questions, self.pictures = {"cards": (Screen, self.cards)}, {"picture": (Picture, self.picture)}
        self._taught: tuple[np.ndarray | None, tuple[str, ...]] = (None, ())

    def amounts(self) -> list[int]:
        labels = self.store.labels[: len(self.store.rows)]
        return np.bincount(labels + 1, minlength=len(self.store.classes) + 1)[1:].tolist()

    def annotate(self, change: Label | Skip) -> None:
        store, skipped = self.store, self.folder.record.skipped
        if isinstance(change, Skip):
            names = [store.names[store.row(name)] for name in change.images]
            kept = [name for name in skipped if name not in names]
            return self.folder.remember(skipped=(*kept, *(names if change.skipped else ())))
        expected = {name: label and self.now_called(label) for name, label in change.only_if.items()}
        rows = {name: store.row(name) for name in change.labels}
        store.label(
            {
                rows[name]: None if label is None else self.named(label)
                for name, label in change.labels.items()
                if name not in expected or expected[name] == store.of(rows[name])
            }
        )

    def teach(self) -> None:
        labels, classes = self.store.labels, self.store.classes
        if labels is not self._taught[0] or classes != self._taught[1]:
            self._taught = labels, classes
            self.live.relabel(labels[: len(self.store.rows)], classes)

    def state(self) -> dict[str, Any]:
        state, live = super().state(), self.live
        for each in state["classes"]:
            each["count"] = (count := live.counts.get(each["name"])) and count._asdict()
        state["notes"] += [f"{each[0].upper()}{each[1:]}." for each in live.cautions]
        with self.lock:
            sizes = {"suspects": len(self._suspects()), "skipped": len(self._skipped())}
        return state | sizes | {"fits": live.fits, "current": live.is_current}

    def cards(self, screen: Screen) -> dict[str, Any]:
        """`left` counts the images of the view that the page has not shown yet, these included."""
        live, store = self.live, self.store
        if max(screen.rows, default=0) >= len(store.rows):
            raise InputError("there is no such image")
        with self.lock:
            skipped, suspects = self._skipped(), self._suspects()
            labels, classes = store.labels[: len(store.rows)], store.classes
        bad = list(live.bad)
        if screen.view == "suggested":
            hidden = [*screen.rows, *skipped, *bad]
            has_guesses = live.guesses is not None and live.guesses.head is not None
            count = screen.count if has_guesses else min(screen.count, max(_WITH_NO_GUESS, 2 * len(classes)))
            rows, left = (
                live.suggested(count, hidden),
                len(np.setdiff1d(np.flatnonzero(labels < 0), hidden, True)),
            )
        elif screen.view == "these":
            rows, left = screen.rows, len(screen.rows)
        else:
            if screen.view == "class":
                own = np.flatnonzero(
                    np.isin(labels, [n for n, each in enumerate(classes) if each == screen.name])
                )
                found = np.concatenate([own, np.setdiff1d(live.like(screen.name), skipped, True)])
            elif screen.view == "doubtful":
                found = np.setdiff1d(live.doubtful(), skipped, True)
            elif screen.view == "novel":
                found = live.novel().numpy()
            else:
                found = np.array({"suspects": list(suspects), "skipped": skipped, "bad": bad}[screen.view])
            found = found[~np.isin(found, [*screen.rows, *(() if screen.view == "bad" else bad)])]
            rows, left = found[: screen.count].astype(int).tolist(), len(found)
        is_skipped = set(skipped)
        cards = [
            {
                "row": row,
                "name": store.names[row],
                "label": classes[labels[row]] if labels[row] >= 0 else None,
                "guess": self.now_called(suspects.get(row, guess or "")),
                "suspect": row in suspects,
                "skipped": row in is_skipped,
                "bad": live.bad.get(row),
            }
            for row, guess in zip(rows, live.guess(rows), strict=True)
        ]
        return {"cards": cards, "left": left}

    def picture(self, wanted: Picture) -> bytes:
        if wanted.row >= len(self.store.rows):
            raise InputError("there is no such image")
        if (planes := self.live.picture(wanted.row, wanted.side)) is None:
            raise InputError(f"{self.store.names[wanted.row]} {self.live.bad[wanted.row]}")
        if len(planes) not in (1, 3):  # As the pretrained network sees it.
            planes = as_colour(torch.tensor(planes)[None].float())[0].round().byte().numpy()
        return as_picture(planes)

    def _skipped(self) -> list[int]:
        rows = (self.store.rows.get(name) for name in self.folder.record.skipped)
        return [row for row in rows if row is not None and self.store.labels[row] < 0]

    def _suspects(self) -> dict[int, str]:
        """Less those that have been mended since."""
        return {
            row: name for row, name in self.live.suspects.items() if self.store.of(row) not in (name, None)
        }
