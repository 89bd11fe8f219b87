"""Features that outlive a run: a small database for each network, looked up by an image's pixels."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from .._support import messages
from ..data.store.cache_folder import cache_root

SIZE_LIMIT = 8 << 30  # Bytes, for all networks together.


def key_of(network: nn.Module, recipe: str) -> str:
    digest = xxhash.xxh3_128(recipe.encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def keys_of(pixels: Tensor) -> list[bytes]:
    shape = xxhash.xxh3_64_intdigest(f"{pixels.shape[1:]} {pixels.dtype}".encode())
    return [xxhash.xxh3_128_digest(image.data, shape) for image in pixels.contiguous().numpy()]


class FeatureCache:
    """A cache that cannot be read or written costs time, is named once, and changes no result."""

    def __init__(self, key: str) -> None:
        self.path = cache_root() / "features" / f"{key}.sqlite"
        self._usable = True

    def read(self, keys: Sequence[bytes]) -> dict[bytes, Tensor]:
        found = {}
        with self._guarded():
            if self._usable and self.path.exists():
                os.utime(self.path)
                with self._opened() as database:
                    query = f"SELECT * FROM features WHERE key IN ({', '.join('?' * len(keys))})"
                    for key, vector, checksum in database.execute(query, keys):
                        if zlib.crc32(vector) != checksum:
                            raise sqlite3.DatabaseError("its contents do not match their checksum")
                        found[key] = torch.from_numpy(np.frombuffer(vector, np.float32).copy())
        return found

    def write(self, keys: Sequence[bytes], features: Tensor) -> None:
        vectors = [row.tobytes() for row in features.numpy()]
        with self._guarded():
            if self._usable and self._make_room():
                with self._opened() as database:
                    rows = zip(keys, vectors, map(zlib.crc32, vectors), strict=True)
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    def _make_room(self) -> bool:
        """Removes other networks' files, the longest unused first. This one's stops growing at the limit."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        files: dict[Path, os.stat_result] = {path: path.stat() for path in self.path.parent.glob("*.sqlite")}
        total = sum(status.st_size for status in files.values())
        for path in sorted(files.keys() - {self.path}, key=lambda path: files[path].st_mtime):
            if total >= SIZE_LIMIT:
                path.unlink(missing_ok=True)
                total -= files[path].st_size
        return total < SIZE_LIMIT

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            # The checksums stand in for waiting on the disk.
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector, checksum)")
            yield database

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            self._usable = False
            messages.warn(f"going on without the feature cache {self.path}: {error}")
        except sqlite3.DatabaseError as error:
            self.path.unlink(missing_ok=True)
            messages.warn(f"the feature cache {self.path} was damaged, and starts afresh: {error}")
