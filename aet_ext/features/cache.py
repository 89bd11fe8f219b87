"""Features that outlive a run: a small database for each network, looked up by an image's pixels."""

import math
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor, nn

from .._support import messages
from .._support.devices import sized_as
from ..images import Images
from ..images.store.cache_folder import cache_root
from ..transforms import Preprocessing
from .base import Features, Precision, finite
from .views import View

SIZE_LIMIT = 8 << 30  # Bytes, for all networks together.
# Images that are looked up at once, and those that go through a network at once.
_CHUNK, _BATCH = 256, {"cpu": 32, "cuda": 256}
_MOST_CHUNK_VALUES = 2**25
_LAYOUT = 2  # Of a database's rows.
# SQLite's faults that lie with the disk or with another process, and not in the file.
_OUTSIDE = ("BUSY", "LOCKED", "READONLY", "IOERR", "FULL", "CANTOPEN", "PERM")


class CachedFeatures(Features):
    """Vectors that are found again by the network's weights, its recipe and the image's pixels.

    The weights are hashed once, so make it after they have stopped changing.
    """

    preprocessing: Preprocessing

    def __init__(self) -> None:
        super().__init__()
        self._caches: dict[str, FeatureCache] = {}

    def feature_map(self, images: Tensor) -> Tensor:
        """The network's last map, which the vectors sum up."""
        raise NotImplementedError

    def emphasis(self, upright: bool) -> Tensor | float:
        """The weight of each column, once they are standardised."""
        return 1.0

    def of_view(self, view: View, pixels: Tensor) -> Tensor:
        """Warped at the size that the network takes, so that a view is as sharp as its image."""
        fitted = self.preprocessing._fit(pixels if pixels.is_floating_point() else pixels / 255)
        return self.roughly(view.of(fitted))

    def roughly(self, pixels: Tensor) -> Tensor:
        """`compute`, in the quickest precision, for images that nobody will ask an answer for."""
        return self.compute(pixels)

    def describe(self) -> str:
        """All but the weights that decides the output."""
        raise NotImplementedError

    def run(self, pixels: Tensor, precision: Precision) -> Tensor:
        return self(pixels)

    def batch_size(self, images: Images) -> int:
        channels, *read = images.format.shape
        pixels = max(math.prod(read), math.prod(self.preprocessing.size or read))
        return min(_CHUNK, 1 + _MOST_CHUNK_VALUES // (channels * pixels))

    def compute(self, pixels: Tensor, *, exact: bool = False) -> Tensor:
        return self._cached(pixels, "float32" if exact else self.precision)

    def _cached(self, pixels: Tensor, precision: Precision) -> Tensor:
        if (way := f"{pixels.device.type} {precision}") not in self._caches:
            self._caches[way] = FeatureCache(xxhash.xxh3_128_hexdigest(f"{self._identity} {way}".encode()))
        shape = xxhash.xxh3_64_intdigest(f"{pixels.shape[1:]} {pixels.dtype}".encode())
        keys = [xxhash.xxh3_128_digest(image.data, shape) for image in pixels.cpu().contiguous().numpy()]
        known = self._caches[way].read(keys)
        if missing := [row for row, key in enumerate(keys) if key not in known]:
            parts = pixels[missing].split(_BATCH[sized_as(pixels.device)])
            found = finite(torch.cat([self.run(part, precision) for part in parts]))
            new = dict(zip((keys[row] for row in missing), found.cpu(), strict=True))
            self._caches[way].write(new)
            known |= new
        return torch.stack([known[key] for key in keys]).to(pixels.device)

    @cached_property
    def _identity(self) -> str:
        return identity(self, self.describe())


def identity(network: nn.Module, description: str) -> str:
    digest = xxhash.xxh3_128(f"{_LAYOUT} {torch.__version__} {description}".encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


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
                        if zlib.crc32(key + vector) != checksum:
                            raise sqlite3.DatabaseError("its contents do not match their checksum")
                        found[key] = torch.from_numpy(np.frombuffer(vector, np.float32).copy())
        return found

    def write(self, features: Mapping[bytes, Tensor]) -> None:
        vectors = {key: row.numpy().tobytes() for key, row in features.items()}
        with self._guarded():
            if self._usable and self._make_room():
                with self._opened() as database:
                    # With the key, or a damaged index could hand out another image's vector.
                    rows = ((key, vector, zlib.crc32(key + vector)) for key, vector in vectors.items())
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
        # Damage to the schema or to a value's type comes as Python's own errors.
        except (OSError, sqlite3.Error, ValueError, TypeError) as error:
            kind = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if not (isinstance(error, OSError) or kind.startswith(_OUTSIDE)):
                with suppress(OSError):
                    self.path.unlink(missing_ok=True)
                    return messages.warn(
                        f"the feature cache {self.path} was damaged, and starts afresh: {error}"
                    )
            self._usable = False
            messages.warn(f"going on without the feature cache {self.path}: {error}")
