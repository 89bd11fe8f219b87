"""What a column's header says that it holds."""

import re
import unicodedata
from collections.abc import Mapping

from ..listing import split_named

# In order of preference, as `plain` leaves them.
IMAGE_COLUMNS = (
    re.compile("(image|img|file|relative|rel|full)?path"),
    re.compile("(image|img|photo)?file(name)?s?|fname|(image|img|photo|picture)(name)?s?"),
    re.compile("(image|img|file|photo)id"),
    re.compile("name"),
    re.compile("id"),
)
LABEL_COLUMNS = (
    re.compile("label(s|name)?"),
    re.compile("class(es|name|label)?"),
    re.compile("(label|class|category)(id|index|idx)|category|target"),
)
# A patient has several slides, and a slide several fields, so the first keeps the others together too.
_GROUP_COLUMNS = tuple(
    re.compile(f"({words})(u?id|name|no|nr|num|number|code)?")
    for words in (
        "patient|subject|participant|donor",
        "group",
        "case",
        "slide|specimen|video|clip|plate",
        "lesion|study|field|scene|well",
    )
)
_SPLIT_COLUMN = re.compile("(data)?(split|set)|subset|partition|usage")
_MARK = re.compile(r"[01]([.,]0*)?|true|false", re.IGNORECASE)


def plain(header: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", header)).casefold()


def is_group_or_split(header: str) -> bool:
    return any(pattern.fullmatch(plain(header)) for pattern in (*_GROUP_COLUMNS, _SPLIT_COLUMN))


def group_column(header: list[str], values: Mapping[int, set[str]]) -> int | None:
    """`values` has what the unused columns hold. Ones and zeros under `field` are a one-hot class."""
    filled = [place for place, cells in values.items() if not all(map(_MARK.fullmatch, cells))]
    return next((at for each in _GROUP_COLUMNS for at in filled if each.fullmatch(plain(header[at]))), None)


def split_column(header: list[str], values: Mapping[int, set[str]]) -> int | None:
    """Its header says so and it names a split, or it names several and nothing else."""
    for place, cells in values.items():
        if _SPLIT_COLUMN.fullmatch(plain(header[place])) and any(map(split_named, cells)):
            return place
    splits = (at for at, cells in values.items() if all(map(split_named, cells)))
    return next((at for at in splits if len(set(map(split_named, values[at]))) > 1), None)
