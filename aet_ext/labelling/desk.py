"""What labelling and painting share: the classes, the changes that the page sends, and the state it shows."""

import io
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Protocol

import msgspec
import numpy as np
from PIL import Image

from .._support.errors import InputError
from ..export.masks import Colour, palette
from ..inputs.class_names import spelling_key
from ..tasks.live import Live
from .finishing import Finishing
from .folder import Folder

Natural = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_REMEMBERED, _PALE = 1000, 170


class Change(msgspec.Struct, tag_field="kind", tag=str.lower, forbid_unknown_fields=True):
    """It names images and classes, and not their numbers, so that it still holds after a restart."""

    id: str


class Add(Change):
    name: str


class Rename(Change):
    name: str
    to: str


class Merge(Change):
    name: str
    into: str | None


class Store(Protocol):
    classes: tuple[str, ...]

    def open(self) -> None: ...
    def add(self, typed: str) -> None: ...
    def rename(self, name: str, typed: str) -> str: ...
    def merge(self, name: str, into: str | None) -> None: ...


class Desk(ABC):
    """Threads share it. `questions` and `pictures` are what the page may ask for, by name and type."""

    changes: ClassVar[Any]
    questions: dict[str, tuple[type, Callable[[Any], object]]]
    pictures: dict[str, tuple[type, Callable[[Any], bytes]]]

    def __init__(self, folder: Folder, store: Store, live: Live, finishing: Finishing) -> None:
        self.folder, self.store, self.live, self.finishing = folder, store, live, finishing
        self.saves, self.lock = 0, threading.RLock()
        self._done: deque[str] = deque(maxlen=_REMEMBERED)
        self._renamed: dict[str, str] = {}

    def open(self, classes: Sequence[str]) -> None:
        self.store.open()
        before = self.folder.record.named
        for name in (new := [each for each in classes if each not in before]):
            self.named(name)
        self.folder.remember(named=(*before, *new))
        self.teach()

    @property
    def version(self) -> str:
        return f"{self.saves}.{self.live.version}.{self.finishing.version}"

    def change(self, content: bytes) -> None:
        """When it returns, the disk has the change. One that is sent again is made once."""
        change = msgspec.json.decode(content, type=self.changes | Add | Rename | Merge)
        with self.lock:
            if change.id in self._done:
                return
            if self.finishing.is_running:
                raise OSError("the full model is being fitted from the files")
            try:
                self._make(change)
            finally:  # Even a change that failed may have added a class.
                self.teach()
                self.saves += 1
            self._done.append(change.id)

    def finish(self) -> None:
        with self.lock:
            if sum(count > 0 for count in self.amounts()) < 2:
                raise InputError("mark at least two classes first")
            self.finishing.start(self.live.may_work, self.saves)

    def state(self) -> dict[str, Any]:
        live = self.live
        with self.lock:
            version, names, amounts = self.version, self.store.classes, self.amounts()
        classes = [
            {"name": name, "colour": "#{:02x}{:02x}{:02x}".format(*colour), "amount": amount}
            for name, colour, amount in zip(names, colours(len(names)), amounts, strict=True)
        ]
        return {
            "version": version,
            "id": self.folder.record.id,
            "paint": self.folder.record.paint,
            "title": live.inputs.title,
            "folder": str(self.folder.path),
            "images": len(live.listing),
            "saves": self.saves,
            "classes": classes,
            "idle": live.is_idle,
            "busy": (busy := live.busy) and busy._asdict(),
            "score": (score := live.score) and score._asdict(),
            "notes": [*live.notes, *([f"It cannot learn: {live.failure}"] if live.failure else [])],
            "bad": len(live.bad),
            "finishing": self.finishing.state(self.saves),
        }

    def now_called(self, name: str) -> str | None:
        """Another tab may have renamed it."""
        classes = self.store.classes
        if name in classes:
            return name
        alike = (each for each in classes if spelling_key(each) == spelling_key(name.strip()))
        return next(alike, self._renamed[name] if self._renamed.get(name) in classes else None)

    def named(self, name: str) -> str:
        """A class that is gone is made again, so that nothing marked with it is lost."""
        if self.now_called(name) is None:
            self.store.add(name)
            self.teach()  # At once, or a merge into it would not show as one class fewer.
        return self.now_called(name) or self.store.classes[-1]

    @abstractmethod
    def amounts(self) -> list[int]:
        """The images or pixels that have each class."""

    @abstractmethod
    def annotate(self, change: Any) -> None: ...

    @abstractmethod
    def teach(self) -> None:
        """Tells `live` what has changed."""

    def _make(self, change: Change) -> None:
        if isinstance(change, Add):
            self._renamed.pop(change.name, None)
            self.named(change.name)
        elif not isinstance(change, Rename | Merge):
            self.annotate(change)
        elif change.name not in self.store.classes:
            raise InputError(f"there is no class {change.name!r} any more")
        else:
            if isinstance(change, Rename):
                new: str | None = self.store.rename(change.name, change.to)
            elif (new := change.into and self.named(change.into)) == change.name:
                raise InputError("a class cannot be merged into itself")
            else:
                self.store.merge(change.name, new)
            earlier = [old for old, now in self._renamed.items() if now == change.name]
            self._renamed |= dict.fromkeys([*earlier, change.name], new or "")


@cache
def colours(count: int) -> list[Colour]:
    """Those of predicted masks, less any that is too pale for a white page."""
    return [colour for colour in palette(count + 30) if min(colour) < _PALE][:count]


def as_picture(planes: np.ndarray) -> bytes:
    """uint8 C x H x W with one or three channels. It does not leave the machine, so speed beats size."""
    file = io.BytesIO()
    Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)).save(
        file, "PNG", compress_level=1
    )
    return file.getvalue()
