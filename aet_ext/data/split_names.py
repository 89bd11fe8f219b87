"""The ways people name a split."""

import re

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
IMAGE_WORDS = frozenset(["image", "images", "img", "imgs", "data"])
_FILLER = IMAGE_WORDS | {"set", "dataset", "split", "seg", "ilsvrc", "v"}


def words(name: str) -> list[str]:
    """Runs of letters, in lower case, with camelCase taken apart."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", name).casefold())


def split_named(name: str) -> str | None:
    """`Train`, `train2017` and `training_set` name a split; `train_station` does not."""
    telling = [word for word in words(name) if word not in _FILLER]
    return SPLIT_WORDS.get(telling[0]) if len(telling) == 1 else None
