"""What deep images cost. Run as `python -m benchmarks.deep_images accuracy FOLDER`, or with `memory`.

`accuracy` trains on a folder of JPEG files, and on a 12-bit TIFF copy with hot pixels and no-data corners.
`memory` gives the peak memory of training on a set of 13 bands, and on one of ten times the size.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

_NO_DATA, _HOT = 0, 65535
# Deep images are not recoloured by default, so the third differs from the second in its files alone.
_SETTINGS = {
    "jpeg": {},
    "tiff": {},
    "jpeg-not-recoloured": {"model.color_strength": 0.0, "model.gray_share": 0.0},
}


def spoil(folder: Path, copy: Path) -> None:
    """Every image gets three hot pixels, and every other one a corner of no data, a quarter of its side."""
    generator = np.random.default_rng(0)
    for path in sorted(folder.rglob("*.jpg")):
        values = np.asarray(Image.open(path)).astype(np.uint16) * 16 + 8
        height, width, _ = values.shape
        values[generator.integers(height, size=3), generator.integers(width, size=3)] = _HOT
        if generator.random() < 0.5:
            corner = np.add.outer(np.arange(height), np.arange(width)) < height // 4
            values[np.flip(corner, np.flatnonzero(generator.random(2) < 0.5))] = _NO_DATA
        target = copy / path.relative_to(folder).with_suffix(".tif")
        target.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(target, values, extratags=[(42113, "s", 0, str(_NO_DATA), True)])


def accuracy(folder: Path, scratch: Path, names: list[str], seeds: int, **options: int | None) -> None:
    import aet_ext

    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    if "tiff" in names:
        spoil(folder, scratch / "tiff")
    for seed in range(seeds):
        for name in names:
            data = scratch / "tiff" if name == "tiff" else folder
            out, settings = scratch / f"{name}-{seed}", _SETTINGS[name]
            scores = aet_ext.train(
                data, out, pretrained=False, upright=False, seed=seed, settings=settings, **options
            ).evaluate(data)
            print(f"seed {seed}, {name}: {scores['protocol']} {scores['accuracy']:.2%}", flush=True)


def memory(scratch: Path, count: int) -> None:
    generator = np.random.default_rng(0)
    for size in (count, 10 * count):
        (data := scratch / f"bands-{size}").mkdir()
        for number in range(size):
            tile = generator.integers(0, 4096, (64, 64, 13), np.uint16)
            tifffile.imwrite(data / f"{number}.tif", tile, photometric="minisblack", planarconfig="contig")
        train = [sys.executable, "-m", "aet_ext", "train", str(data), "--out", f"{data}-run"]
        # One pass over the larger set, so that every image is read.
        small = ["--steps", str(10 * count // 64), "--set", "backbone.width=4"]
        process = subprocess.Popen([*train, *small], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(
            f"{size:,} images, {size * tile.nbytes / 2**20:,.0f} MiB: peak {usage.ru_maxrss / 1024:,.0f} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("accuracy", "memory"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--labels-per-class", type=int)
    parser.add_argument("--only", nargs="+", choices=_SETTINGS, default=list(_SETTINGS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--count", type=int, default=600, help="of the smaller set, for memory")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["AET_CACHE"] = os.path.join(scratch, "cache")
        if given.what == "memory":
            memory(Path(scratch), given.count)
        else:
            accuracy(
                given.folder,
                Path(scratch),
                given.only,
                given.seeds,
                steps=given.steps,
                labels_per_class=given.labels_per_class,
            )


if __name__ == "__main__":
    main()
