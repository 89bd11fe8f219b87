"""A small network's speed beside the forest's, and its memory and seams on a large scene.

    python -m benchmarks.masks.speed RUN IMAGE MASK --out FOLDER [--side 20000]

The scene is IMAGE mirrored over and over, as a GeoTIFF. The forest learns from IMAGE and MASK.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio
import torch
from PIL import Image

import aet_ext

from .marks import NOT_MARKED
from .peers import filters_of, forest

_TIMED, _COMPARED = 512, 2500  # Sides.


def part(image: np.ndarray, top: int, height: int, width: int) -> np.ndarray:
    """Of the endless scene, as C x H x W."""
    rows, columns = (
        side - 1 - np.abs(np.arange(first, first + count) % (2 * side - 2) - (side - 1))
        for first, count, side in ((top, height, image.shape[0]), (0, width, image.shape[1]))
    )
    return image[rows][:, columns].transpose(2, 0, 1)


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("run", "image", "mask"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--side", type=int, default=20_000, help="0 leaves the large scene out")
    options = parser.parse_args()
    run, image = aet_ext.Run(options.run), np.atleast_3d(Image.open(options.image))

    torch.set_num_threads(1)
    small, marks = part(image, 0, _TIMED, _TIMED), np.atleast_3d(Image.open(options.mask))
    marks = part(marks, 0, _TIMED, _TIMED).ravel()

    def table() -> np.ndarray:
        return filters_of(small.transpose(1, 2, 0)).reshape(len(marks), -1)

    rows = np.random.default_rng(0).permutation(np.flatnonzero(marks != NOT_MARKED))[:36_000]
    peer = forest().fit(table()[rows], marks[rows])
    theirs, ours = seconds(lambda: peer.predict(table())), seconds(lambda: run.predict([small]))
    print(f"on one thread it is {theirs / ours:.1f} times as fast as the forest with its filters")
    if not options.side:
        return

    scene = part(image, 0, _COMPARED, _COMPARED)
    untiled = aet_ext.load(run).predict(torch.tensor(scene)[None])[0].argmax(0).numpy()
    print(f"tiled and untiled answers agree on {(run.predict([scene]).masks[0] == untiled).mean():.4%}")

    options.out.mkdir(parents=True)
    side, path = options.side, options.out / "scene.tif"
    place = {"crs": "EPSG:32640", "transform": rasterio.Affine(0.5, 0, 300_000, 0, -0.5, 2_800_000)}
    with rasterio.open(
        path, "w", "GTiff", side, side, image.shape[2], dtype="uint8", tiled=True, **place
    ) as file:
        for top in range(0, side, 256):
            height = min(256, side - top)
            file.write(part(image, top, height, side), window=((top, top + height), (0, side)))
    # A fresh process starts it, since a child's peak would otherwise begin at this one's.
    command = [
        sys.executable,
        "-m",
        "aet_ext",
        "predict",
        str(run.path),
        str(path),
        "--out",
        str(options.out / "map"),
    ]
    subprocess.run([sys.executable, "-c", _MEASURE, *command], check=True)


_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"it took {time.perf_counter() - start:.0f} s and at most {peak * 1024 / 1e9:.2f} GB")
"""

if __name__ == "__main__":
    main()
