"""Works out what a path holds."""

from pathlib import Path

from aet_ext._errors import InputError
from aet_ext.data.folders import read_folders
from aet_ext.data.listing import Catalog, Found, Split, assemble
from aet_ext.data.sources import FileSource
from aet_ext.data.walk import walk


def find_images(path: Path, labels: Path | None = None) -> Catalog:
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file():
        source = FileSource(path.parent, [path.name], path.name)
        return assemble(Found("a single file", {"train": Split.named(source, [None])}))
    tree = walk(path)
    if not tree.images:
        raise InputError(f"no images in {path}")
    return assemble(read_folders(path, tree))


def demo_path() -> Path:
    """The cut of Fashion-MNIST that ships in the package."""
    return Path(__file__).with_name("demo")
