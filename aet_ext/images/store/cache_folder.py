"""The cache on disk: entries that never change once written, their locks, and their removal.

An entry is a folder `SLOT-OWNER-UNIQUE-HASH`. A slot is one root folder in one format; the owner says which
split of it the entry was made for, and whether for the whole of it. The hash is of its records, each of which
holds the hash of an image's pixels.
"""

import atexit
import functools
import itertools
import os
import shutil
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from ..._support import messages
from ..._support.errors import InputError

SIZE_LIMIT = 32 << 30  # Bytes, for the whole cache.
_SYNC_BYTES = 1 << 23
_UNUSED_SECONDS = 30 * 24 * 3600
RECORD = np.dtype(
    [("stamp", "<u8"), ("checksum", "<u4"), ("remarks", "<u2"), ("aspect", "<f4"), ("hash", "<u8")]
)
Chunk = tuple[np.ndarray, np.ndarray]  # Some images' records, and their pixels.


class CacheEntry:
    """Rows are read, not mapped, so that a process's memory does not grow with the data."""

    def __init__(self, path: Path, row_bytes: int) -> None:
        self.path, self.row_bytes = path, row_bytes
        self.records = np.load(path / "records.npy")  # One RECORD an image.
        if self.records.dtype != RECORD or not path.name.endswith(_hash(self.records)):
            raise ValueError(f"{path} is not a finished entry")
        self._file, self._seeking = (path / "pixels").open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)
        if os.fstat(self._file.fileno()).st_size != len(self.records) * row_bytes:
            raise ValueError(f"{path} is cut short")

    def read(self, places: np.ndarray) -> np.ndarray:
        """One flat row of bytes for each of `places`."""
        rows = np.empty((len(places), self.row_bytes), np.uint8)
        starts = np.flatnonzero(np.diff(places, prepend=-2) != 1).tolist()
        for start, end in itertools.pairwise([*starts, len(places)]):
            unread, offset = rows[start:end].reshape(-1), int(places[start]) * self.row_bytes
            while unread.size and (count := self._read_into(unread.data, offset)):
                unread, offset = unread[count:], offset + count
        return rows

    def _read_into(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):  # Where processes fork, they share the file's position.
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0

    def damaged(self, places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Which of the `rows` that were read are not what was written."""
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(rows))
        return np.flatnonzero(hashes != self.records["hash"][places])


def cache_root() -> Path:
    """$AET_CACHE, or the user's cache folder. If that is read-only, one that goes with the process."""
    setting = os.environ.get("AET_CACHE")
    return Path(setting).expanduser() if setting else _writable(user_cache_path("aet-ext"))


def cache_folder() -> Path:
    return cache_root() / "images"


@functools.cache
def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        messages.note(
            f"cannot write to {folder} ({error.strerror}), so the cache is a temporary one. "
            "Set AET_CACHE to keep it"
        )
        folder = Path(tempfile.mkdtemp(prefix="aet-ext-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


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
            yield CacheEntry(path, row_bytes)
        except Exception:  # Left by a killed writer, or damaged since: NumPy may then raise anything.
            shutil.rmtree(path, ignore_errors=True)


def write_entry(slot: str, owner: str, row_bytes: int, chunks: Iterable[Chunk]) -> CacheEntry:
    """Call under the slot's lock. The entry appears whole, by a rename, or not at all."""
    partial = cache_folder() / f"{slot}-partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        # Not through a map, where a full disk is a crash instead of an error.
        with (partial / "pixels").open("wb") as file, (partial / "records.npy").open("wb") as index:
            parts, synced = [], 0
            for records, pixels in chunks:
                parts.append(records)
                file.write(np.ascontiguousarray(pixels).data)
                # The disk works while the workers do, instead of after them.
                if file.tell() > synced + _SYNC_BYTES:
                    os.fsync(file.fileno())
                    synced = file.tell()
            np.save(index, records := np.concatenate(parts))
            for each in (file, index):
                each.flush()
                os.fsync(each.fileno())
        name = f"{slot}-{owner}-{uuid.uuid4().hex}-{_hash(records)}"
        return CacheEntry(partial.rename(partial.with_name(name)), row_bytes)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def keep_newest(prefix: str, count: int, spare: CacheEntry) -> None:
    """Call under the slot's lock. A process that has opened a removed entry goes on reading it."""
    paths = [path for path in cache_folder().glob(f"{prefix}-*") if path != spare.path]
    for path in sorted(paths, key=_last_used, reverse=True)[count:]:
        shutil.rmtree(path, ignore_errors=True)


def trim(spare: CacheEntry) -> None:
    """Removes what killed writers left, entries unused for 30 days, and the oldest beyond the size limit."""
    total = 0
    for path in sorted(cache_folder().glob("[0-9a-f]" * 16 + "-*"), key=_last_used, reverse=True):
        total += _size(path)
        stale = path.name.endswith("-partial") or time.time() - _last_used(path) > _UNUSED_SECONDS
        if path != spare.path and (stale or total > SIZE_LIMIT):
            with suppress(Timeout), _lock(path.name).acquire(timeout=0):
                total -= _size(path)
                shutil.rmtree(path, ignore_errors=True)


def _lock(slot: str) -> FileLock:
    # Slots share 256 lock files, because a lock file can never be safely removed.
    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / slot[:2])


def _hash(records: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(records.tobytes())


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
