"""Makes the best copy of a data set of small images that fits a size, for a machine that takes no more.

It is JPEG with full colour resolution, in sheets, so that headers take no room. Say so beside its figures.
"""

import argparse
import bisect
import io
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from aet_ext._support.files import atomic_file
from aet_ext.images import ImageFormat, load_images, survey
from aet_ext.inputs.discover import find_images

_SHEET = 1000


def pack(data: Path, out: Path, most_bytes: int) -> int:
    """Returns the JPEG quality. The images' sides must be multiples of 8, so that no block spans two."""
    catalog = find_images(data)
    typical, scored = survey(catalog.train), catalog.scored()
    if scored is None or typical.height % 8 or typical.width % 8:
        raise ValueError(f"{data} needs a test split, and images whose sides are multiples of 8")
    splits = {}
    for name, listing in (("train", catalog.train), ("test", scored[1])):
        images = load_images(listing, ImageFormat(typical.height, typical.width, 3))
        splits[name] = (
            images.read(torch.arange(len(images))).permute(0, 2, 3, 1).numpy(),
            listing.labels.numpy(),
        )

    def archive(quality: int) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as files:
            files.comment = b"%d" % quality
            for name, (pixels, labels) in splits.items():
                files.writestr(f"{name}.txt", " ".join(map(str, labels)))
                for first in range(0, len(pixels), _SHEET):
                    sheet = io.BytesIO()
                    picture = Image.fromarray(np.concatenate(pixels[first : first + _SHEET]))
                    picture.save(sheet, "JPEG", quality=quality, subsampling=0, optimize=True)
                    files.writestr(f"{name}/{first:09}.jpg", sheet.getvalue())
        return content.getvalue()

    quality = bisect.bisect(range(1, 101), most_bytes, key=lambda quality: len(archive(quality)))
    if not quality:
        raise ValueError(f"{data} does not fit in {most_bytes:,} bytes at any quality")
    out.write_bytes(archive(quality))
    return quality


def unpack(packed: Path, folder: Path) -> Path:
    """An array file, whose name says what kind of copy it is."""
    arrays = {}
    with zipfile.ZipFile(packed) as files:
        out = folder / f"{packed.stem}-jpeg-quality-{int(files.comment)}.npz"
        for name in ("train", "test"):
            labels = np.array(files.read(f"{name}.txt").split(), dtype=np.int64)
            sheets = (each for each in sorted(files.namelist()) if each.startswith(f"{name}/"))
            pixels = np.concatenate([np.asarray(Image.open(files.open(each))) for each in sheets])
            arrays |= {f"x_{name}": pixels.reshape(len(labels), -1, *pixels.shape[1:]), f"y_{name}": labels}
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as file:
        np.savez(file, allow_pickle=False, **arrays)
    return out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.pack", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a .zip file")
    parser.add_argument("--mebibytes", type=float, default=48)
    options = parser.parse_args()
    print(f"JPEG quality {pack(options.data, options.out, int(options.mebibytes * 2**20))}")
