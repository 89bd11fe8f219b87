"""Decodes each file once. A file is known by its stamp, so only new and changed ones are read again."""

import hashlib
import itertools
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import xxhash

from ..._support import messages
from ..decode import decode
from ..decode.image_format import BadImage, ImageFormat
from ..decode.pillow import openers
from ..originals import Files
from ..workers import map_ahead, worker_count
from . import cache_folder
from .cache_folder import RECORD, CacheEntry, Chunk

_DECODER_VERSION = 4  # Raise it whenever the same file would give other pixels, or be refused.
_PARTS_KEPT = 3  # Earlier subsets of one split.
_CHUNK_BYTES = 1 << 20


def fits_in_cache(files: Files, count: int, format: ImageFormat) -> bool:
    return cache_folder.has_room(_slot(files, format, True), count * format.stored_bytes)


def read_files(
    files: Files, rows: np.ndarray, format: ImageFormat, *, keep_pixels: bool
) -> tuple[CacheEntry | None, np.ndarray, dict[int, str]]:
    """The entry, if any file could be read; its row for each file, or -1; and why, by position, for each -1.

    Without `keep_pixels` the files are only checked, and the entry remembers that they passed.
    """
    if not keep_pixels and format.resize:  # The smallest window is the quickest check.
        format = replace(format, height=1, width=1)
    slot = _slot(files, format, keep_pixels)
    row_bytes = format.stored_bytes if keep_pixels else 0
    whole = bool(files.title) and len(np.unique(rows)) == len(files)
    split = _digest(files.title)
    stamps = np.fromiter((_stamp(files.path(row)) for row in rows), np.uint64, len(rows))

    with cache_folder.locked(slot):
        entry, places = None, np.full(len(rows), -1)
        for candidate in cache_folder.open_entries(slot, row_bytes):
            found = _locate(stamps, candidate)
            if (found >= 0).sum() > (places >= 0).sum():
                entry, places = candidate, found

        problems: dict[int, str] = {}
        unread = np.flatnonzero(places < 0)
        with closing(_decode_chunks(files, rows, stamps, unread, format, row_bytes, problems)) as decoded:
            if first := next(decoded, None):
                chunks = itertools.chain([first], decoded, _cached_chunks(entry, places) if entry else ())
                entry = cache_folder.write_entry(
                    slot, split + ("whole" if whole else "part"), row_bytes, chunks
                )
                places = _locate(stamps, entry)
                cache_folder.keep_newest(f"{slot}-{split}part", 0 if whole else _PARTS_KEPT, entry)
                if whole:
                    cache_folder.keep_newest(f"{slot}-{split}whole", 0, entry)
        if entry is not None:
            os.utime(entry.path)
    if entry is not None and first:
        cache_folder.trim(entry)
    places[list(problems)] = -1
    return entry, places, problems


def _decode_chunks(
    files: Files,
    rows: np.ndarray,
    stamps: np.ndarray,
    positions: np.ndarray,
    format: ImageFormat,
    row_bytes: int,
    problems: dict[int, str],
) -> Generator[Chunk, None, None]:
    """The files at `positions` that can be read. It adds the others to `problems`."""
    # Large enough to hide the cost of a task, small enough to keep every worker busy to the end.
    size = max(8, min(256, len(positions) // (8 * worker_count() + 1), _CHUNK_BYTES // (row_bytes + 1)))
    chunks = [positions[start : start + size] for start in range(0, len(positions), size)]
    tasks = ([files.path(row) for row in rows[chunk]] for chunk in chunks)
    openers()  # Once here, instead of in every worker.
    results = map_ahead(partial(_decode_chunk, format=format, row_bytes=row_bytes), tasks)
    verb = "reading" if row_bytes else "checking"
    with messages.progress(f"{verb} images", len(positions), "file", any_process=True, delay=1) as progress:
        for chunk, (records, pixels, reasons) in zip(chunks, results, strict=True):
            problems.update({int(chunk[index]): reason for index, reason in reasons.items()})
            records["stamp"] = np.delete(stamps[chunk], list(reasons))
            progress.update(len(chunk))
            if len(records):
                yield records, pixels


def _decode_chunk(
    paths: list[str], format: ImageFormat, row_bytes: int
) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    pixels = np.empty((len(paths), *format.shape) if row_bytes else (len(paths), 0), format.stored_type)
    records: list[tuple[int, int, int, float, int]] = []
    reasons = {}
    for index, path in enumerate(paths):
        try:
            decoded = decode(path, format)
        except BadImage as error:
            reasons[index] = str(error)
            continue
        if row_bytes:
            pixels[len(records)] = decoded.pixels
        content_hash = xxhash.xxh3_64_intdigest(pixels[len(records)].data)
        records.append((0, decoded.checksum, decoded.remarks, decoded.aspect, content_hash))
    return np.array(records, RECORD), pixels[: len(records)], reasons


def _cached_chunks(entry: CacheEntry, places: np.ndarray) -> Iterator[Chunk]:
    places = np.unique(places[places >= 0])
    size = 1 + _CHUNK_BYTES // (entry.row_bytes + 1)
    for start in range(0, len(places), size):
        chunk = places[start : start + size]
        yield entry.records[chunk], entry.read(chunk)


def _locate(stamps: np.ndarray, entry: CacheEntry) -> np.ndarray:
    held = entry.records["stamp"]
    order = np.argsort(held)
    nearest = order[np.searchsorted(held[order], stamps).clip(max=len(held) - 1)]
    return np.where(held[nearest] == stamps, nearest, -1)


def _stamp(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError:
        return 0  # Decoding will say why.
    # The change time catches tools that put the modification time back. Windows gives the time of creation,
    # and there the file's number at least tells when another has taken its name.
    changed = f"{status.st_ctime_ns} {status.st_ino}" if os.name == "nt" else status.st_ctime_ns
    return int(_digest(f"{path}\0{status.st_size} {status.st_mtime_ns} {changed}"), 16)


def _slot(files: Files, format: ImageFormat, keep_pixels: bool) -> str:
    return _digest(f"{_DECODER_VERSION} {files.root} {replace(format, random_window=False)} {keep_pixels}")


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=8).hexdigest()
