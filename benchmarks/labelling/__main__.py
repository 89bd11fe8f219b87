"""Measures the page of `aet label` in Chromium. Times are in seconds.

python -m benchmarks.labelling times CLASS_FOLDERS      # the waits, in labelling and in painting
python -m benchmarks.labelling many                     # with 100,000 tiny images
python -m benchmarks.labelling whole                    # those 100,000, once all have (random) features
python -m benchmarks.labelling labeller CLASS_FOLDERS   # what 100 keys and clicks get right
python -m benchmarks.labelling painter ROOT             # what 60 strokes do, on images up to 512x512
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

from . import times, users
from .driver import chromium


def show(title: str, found: dict[str, Any]) -> None:
    lines = (
        f"  {key}: {round(value, 3) if isinstance(value, float) else value}" for key, value in found.items()
    )
    print(title, *lines, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["times", "many", "whole", "labeller", "painter"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=0, help="decides the images, or the one to start on")
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder, to keep what is made")
    given = parser.parse_args()
    if given.data is None and given.what not in ("many", "whole"):
        parser.error(f"{given.what} needs a folder")
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        (folder := given.keep or Path(name)).mkdir(exist_ok=True)
        if given.what in ("labeller", "painter"):
            user = getattr(users, given.what)
            return show(given.what, user(browser, given.data, folder, given.seed, given.screenshots))
        os.environ["AET_CACHE"], is_whole = str(folder / "cache"), given.what == "whole"
        if given.what == "times":
            show(str(given.data), times.labelling(browser, given.data, folder / "given"))
            return show("512x512", times.painting(browser, folder))
        many, flags = times.tiny_images(folder / "tiny", 100_000), ["--no-pretrained"] * is_whole
        show("16x16", times.labelling(browser, many, folder / "many", *flags, whole=is_whole))


if __name__ == "__main__":
    main()
