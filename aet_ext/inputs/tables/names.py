"""Which images a name in a label table can mean."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from ..._support import messages
from ...images.originals import Arrays
from ..listing import Catalog, split_named

Position = tuple[str, int]  # A split, and a row of it.
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_UPLOADED = re.compile(r"^[A-Za-z][\w+.-]+://|(^|/)uploads?/|/local-files/\?d=")


class NameMatcher:
    """Indexes only the images that `written` could mean, so a short table is cheap on a large folder."""

    def __init__(self, catalog: Catalog, root: Path, written: Iterable[str]) -> None:
        self.root = _normal(os.path.abspath(root)).rstrip("/")
        # By absolute path. A list of files may hold one twice.
        self.positions: dict[str, list[Position]] = defaultdict(list)
        self._exact: dict[str, set[str]] = defaultdict(set)  # By the path from the root.
        self._tails: dict[str, set[str]] = defaultdict(set)  # By each ending of the absolute path.
        self._loose: dict[str, set[str]] = defaultdict(set)
        wanted = {_loose(_normal(each)).rpartition("/")[2] for name in written for each in _spellings(name)}
        for split, listing in catalog.splits.items():
            for row, name in enumerate(listing.names):
                name = unicodedata.normalize("NFC", name).replace(os.sep, "/")
                bare = str(row) if isinstance(listing.originals, Arrays) else posixpath.splitext(name)[0]
                spellings = [each for each in {name, bare} if _loose(each).rpartition("/")[2] in wanted]
                if spellings:
                    image = self._absolute(name)
                    self.positions[image].append((split, row))
                for spelling in spellings:
                    self._exact[spelling].add(image)
                    for tail in _tails(self._absolute(spelling)):
                        self._tails[tail].add(image)
                        self._loose[_loose(tail)].add(image)

    def _absolute(self, name: str) -> str:
        return posixpath.normpath(
            os.path.join(self.root + "/", os.path.expanduser(name)).replace(os.sep, "/")
        )

    def match(self, written: str, table_folder: str) -> list[str]:
        """The candidates under the strictest reading that has any. `table_folder` is absolute."""
        literal = unicodedata.normalize("NFC", written.removeprefix("./"))  # A name may hold a backslash.
        if found := self._exact.get(literal):
            return sorted(found)
        names = [_normal(spelling) for spelling in _spellings(written)]
        for name in names:
            found = (
                self._exact.get(name)
                or self._beside(name, table_folder)
                or self._tails.get(name)
                or self._loose.get(_loose(name))
            )
            if found:
                return sorted(found)
        uploaded = bool(_UPLOADED.search(written))
        for name in names:
            if (uploaded or _ABSOLUTE.match(name)) and (found := self._by_ending(name, uploaded)):
                return sorted(found)
        return []

    def match_all(self, names: list[str], table_folder: str, from_root: bool) -> list[list[str]]:
        """For one table. Unless they are `from_root`, its names may start at its own folder instead."""
        found, inside = [self.match(name, table_folder) for name in names], _normal(table_folder) + "/"
        if from_root or inside == self.root + "/":
            return found
        beside = [sorted(self._beside(_normal(name), table_folder)) for name in names]
        if all(beside):
            if beside != found:
                messages.warn(
                    f"the names in the table fit two sets of images: taking those in {table_folder}"
                )
            return beside
        if any(image.startswith(inside) for name in names for image in self._exact.get(_normal(name), ())):
            return found  # It names its own neighbours from the root.
        return [sorted({*one, *other}) for one, other in zip(found, beside, strict=True)]

    def _beside(self, name: str, table_folder: str) -> set[str]:
        return self._tails.get(posixpath.normpath(posixpath.join(_normal(table_folder), name)), set())

    def _by_ending(self, name: str, uploaded: bool) -> set[str]:
        """For a path written on another machine, or before a move."""
        *longer, file = _tails(name)
        if found := next(
            filter(None, (self._tails.get(tail) for tail in longer if "/" in tail.strip("/"))), None
        ):
            return found
        # Nothing may contradict a bare name: /old/dog/1.jpg is not cat/1.jpg, nor test's 1.jpg train's.
        split = _split_of(name)
        return {
            image
            for image in self._tails.get(file, ())
            if (uploaded or posixpath.dirname(image) == self.root)
            and (not split or _split_of(image) in (split, None))
        }


def unguarded(cell: str) -> str:
    """Without the apostrophe by which our own tables keep a cell from being run as a formula."""
    return cell[1:] if re.match(r"'+[-+=@]", cell) else cell


def _spellings(written: str) -> list[str]:
    """As written, and then with what tools add taken off."""
    spellings = [os.path.expanduser(written) if written.startswith("~/") else written]
    if (bare := unguarded(written)) != written:
        spellings.append(bare)
    if _UPLOADED.search(written):
        path = unquote(written.replace("?d=", "").partition("?")[0])
        # Label Studio puts eight hexadecimal digits before the name of a file that it was given.
        spellings += [path, re.sub(r"/[0-9a-f]{8}-(?=[^/]+$)", "/", path)]
    return spellings


def _split_of(path: str) -> str | None:
    """As the file's own folder says, or the one above it."""
    return next(filter(None, map(split_named, path.split("/")[-2:-4:-1])), None)


def _normal(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _loose(name: str) -> str:
    """Without what a table loses of a name: its case, its odd spaces, and the meaning of a backslash."""
    return "/".join(" ".join(part.split()) for part in name.replace("\\", "/").casefold().split("/"))


def _tails(path: str) -> Iterator[str]:
    """From the whole path down to its last part."""
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))
