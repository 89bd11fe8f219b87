"""Places205: lists of `a/abbey/x.jpg 0`, beside a deep folder of images."""

from pathlib import Path

from ..._support.errors import InputError, reading
from ...images.originals import Files
from ..listing import Catalog, Listing

LISTS = "trainvalsplit_places205"
_IMAGES = "data/vision/torralba/deeplearning/images256"


def read(root: Path) -> Catalog:
    if not (root / _IMAGES).is_dir():
        raise InputError(f"{root} has Places205's lists but not its images: unpack them to {root / _IMAGES}")
    names: dict[int, str] = {}
    splits = {}
    for split in ("train", "val"):
        table = root / LISTS / f"{split}_places205.csv"
        paths, labels = [], []
        with reading(table, "a list of Places205"), table.open(encoding="utf-8") as lines:
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                path, _, label = line.strip().lstrip("/").rpartition(" ")
                if path.count("/") < 2 or not label.isdecimal() or "\0" in path:
                    raise ValueError(f"line {number} is not like 'a/abbey/x.jpg 0': {line.strip()!r}")
                # The number is the label. The folder, less its initial, gives that number a name.
                labels.append(names.setdefault(int(label), path.partition("/")[2].rpartition("/")[0]))
                paths.append(f"{_IMAGES}/{path}")
        splits[split] = Listing.of(Files(root, paths, split), labels)
    return Catalog("Places205", splits)
