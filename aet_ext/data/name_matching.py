"""Which images a name in a label table can mean."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .sources import ArraySource, Source

Image = tuple[str, int]  # A split, and a row of it.
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class NameMatcher:
    """Indexes only the images that `written` could mean, so a short table is cheap on a large folder."""

    def __init__(
        self, sources: Mapping[str, Source], root: Path, table: Path, written: Iterable[str]
    ) -> None:
        self._root = _normal(os.path.abspath(root)).rstrip("/")
        self._table_folder = _normal(os.path.abspath(table.parent))
        self._exact: dict[str, list[Image]] = defaultdict(list)  # By the path from the root.
        self._tails: dict[str, list[Image]] = defaultdict(list)  # By each ending of the absolute path.
        self._caseless: dict[str, list[Image]] = defaultdict(list)
        wanted = {_normal(name).rpartition("/")[2].casefold() for name in written}
        for split, source in sources.items():
            for row in range(len(source)):
                name = source.name(row)
                bare = str(row) if isinstance(source, ArraySource) else posixpath.splitext(name)[0]
                for spelling in {name, bare}:
                    if spelling.rpartition("/")[2].casefold() in wanted:
                        self._exact[spelling].append((split, row))
                        for tail in _tails(f"{self._root}/{spelling}"):
                            self._tails[tail].append((split, row))
                            self._caseless[tail.casefold()].append((split, row))

    def match(self, written: str) -> list[Image]:
        """The candidates under the strictest reading that has any."""
        name = _normal(written)
        from_table = posixpath.normpath(posixpath.join(self._table_folder, name))
        found = (
            self._exact.get(name)
            or self._tails.get(from_table)
            or self._tails.get(name)
            or self._caseless.get(name.casefold())
        )
        if not found and _ABSOLUTE.match(name):  # Written on another machine, or before a move.
            # A bare file name is not enough: /old/test/1.jpg is not train's 1.jpg.
            tails = (tail for tail in _tails(name) if "/" in tail.strip("/"))
            found = next(filter(None, map(self._tails.get, tails)), None)
        return found or []


def _normal(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _tails(path: str) -> Iterator[str]:
    """From the whole path down to its last part."""
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
