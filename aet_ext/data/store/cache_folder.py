"""The cache on disk: entries that never change once written, their locks, and their removal.

An entry is a folder `SLOT-OWNER-UNIQUE`. A slot is one root folder in one format; the owner says which
split of it the entry was made for, and whether for the whole of it.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from ..._support import messages
from ..._support.errors import InputError

SIZE_LIMIT = 32 << 30  # Bytes, for the whole cache.
_SYNC_BYTES = 1 << 23
_UNUSED_SECONDS = 30 * 24 * 3600
RECORD = np.dtype([("stamp", "<u8"), ("checksum", "<u4"), ("was_colour", "?")])


class CacheEntry(NamedTuple):
    path: Path
    records: np.ndarray  # One RECORD an image.
    pixels: np.ndarray  # uint8, one flat row an image; mapped.


def cache_folder() -> Path:
    setting = os.environ.get("AET_CACHE")
    return (Path(setting).expanduser() if setting else user_cache_path("aet-ext")) / "images"


@contextmanager
def locked(slot: str) -> Iterator[None]:
    try:
        lock = _lock(slot)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            messages.note("waiting for another process that is reading images")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise InputError(
            f"cannot write the image cache in {cache_folder()}: {error.strerror or error}. "
            "Set AET_CACHE to a folder with room"
        ) from error


def has_room(slot: str, size: int) -> bool:
    """Whether to cache `size` bytes: at most half of the cache, and half of what the disk can give."""
    with locked(slot):
        held = sum(map(_size, cache_folder().glob(f"{slot}-*")))
        return size <= min(SIZE_LIMIT, shutil.disk_usage(cache_folder()).free + held) // 2


def open_entries(slot: str, row_bytes: int) -> Iterator[CacheEntry]:
    for path in sorted(cache_folder().glob(f"{slot}-*")):
        try:
            yield _open(path, row_bytes)
        except (OSError, ValueError, EOFError):  # Left by a killed writer, or damaged since.
            shutil.rmtree(path, ignore_errors=True)


class CacheWriter:
    """Call under the slot's lock. The entry appears whole, by a rename, or not at all."""

    def __init__(self, slot: str, owner: str, row_bytes: int) -> None:
        self._partial = cache_folder() / f"{slot}-partial"
        self._final = cache_folder() / f"{slot}-{owner}-{uuid.uuid4().hex}"
        self._row_bytes = row_bytes
        self._unsynced = 0
        self._records: list[np.ndarray] = []
        self._file: IO[bytes] | None = None

    def append(self, records: np.ndarray, pixels: np.ndarray) -> None:
        if not len(records):
            return
        if self._file is None:
            shutil.rmtree(self._partial, ignore_errors=True)
            self._partial.mkdir()
            # Not through a map, where a full disk is a crash instead of an error.
            self._file = (self._partial / "pixels").open("wb")
        self._file.write(np.ascontiguousarray(pixels).data)
        self._unsynced += pixels.size
        if self._unsynced > _SYNC_BYTES:  # The disk works while the workers do, instead of after them.
            os.fsync(self._file.fileno())
            self._unsynced = 0
        self._records.append(records)

    @property
    def is_empty(self) -> bool:
        return self._file is None

    def finish(self) -> CacheEntry:
        assert self._file is not None
        with self._file, (self._partial / "records.npy").open("wb") as index:
            np.save(index, np.concatenate(self._records))
            for file in (self._file, index):
                file.flush()
                os.fsync(file.fileno())
        self._partial.rename(self._final)
        return _open(self._final, self._row_bytes)

    def close(self) -> None:
        if self._file is not None:
            with suppress(OSError):  # What could not be flushed is being thrown away.
                self._file.close()
            shutil.rmtree(self._partial, ignore_errors=True)


def keep_newest(prefix: str, count: int, spare: CacheEntry) -> None:
    """Call under the slot's lock. A process that has mapped a removed entry goes on reading it."""
    paths = [path for path in cache_folder().glob(f"{prefix}-*") if path != spare.path]
    for path in sorted(paths, key=_last_used, reverse=True)[count:]:
        shutil.rmtree(path, ignore_errors=True)


def trim(spare: CacheEntry) -> None:
    """Removes entries unused for 30 days, and the least recently used ones beyond the size limit."""
    total = 0
    for path in sorted(cache_folder().glob("[0-9a-f]" * 16 + "-*"), key=_last_used, reverse=True):
        total += _size(path)
        if path != spare.path and (total > SIZE_LIMIT or time.time() - _last_used(path) > _UNUSED_SECONDS):
            with suppress(Timeout), _lock(path.name).acquire(timeout=0):
                total -= _size(path)
                shutil.rmtree(path, ignore_errors=True)


def _lock(slot: str) -> FileLock:
    # Slots share 256 lock files, because a lock file can never be safely removed.
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / slot[:2])


def _open(path: Path, row_bytes: int) -> CacheEntry:
    records = np.load(path / "records.npy")
    shape = (len(records), row_bytes)
    if records.dtype != RECORD or path.name.endswith("-partial"):
        raise ValueError(f"{path} is not a finished entry")
    if not row_bytes:
        return CacheEntry(path, records, np.empty(shape, np.uint8))
    return CacheEntry(path, records, np.asarray(np.memmap(path / "pixels", np.uint8, "r", shape=shape)))


def _size(path: Path) -> int:
    try:
        return sum(file.stat().st_size for file in path.iterdir())
    except OSError:  # Removed by another process meanwhile.
        return 0


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
