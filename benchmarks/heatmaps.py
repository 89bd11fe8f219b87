"""How often the peak of a heat map lies on a small object that was planted in the image.

    python -m benchmarks.heatmaps DATA --out FOLDER [--split test] [--scored 100] [--no-pretrained]

DATA has class folders under `train` and `test`. Half of 100 training images get an object, and 20 of each
half get a label. Every scored image has an object. The peak is the strongest colour: in an image that is
classed as clean, the object is evidence against the label.
"""

import argparse
import colorsys
import logging
import math
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import aet_ext
from aet_ext.inputs.inputs import Given
from aet_ext.tasks.classify.heatmaps import heatmaps

_POOL, _LABELS, _FINER = 100, 20, 4
Box = tuple[int, int, int, int]


def plant(image: Image.Image, rng: random.Random) -> Box:
    """A disc, square, triangle or cross of any hue, whose box takes 1 to 2% of the area."""
    side = round(math.sqrt(rng.uniform(0.01, 0.02) * image.width * image.height))
    left, top = rng.randint(0, image.width - side), rng.randint(0, image.height - side)
    end, shape = _FINER * side, Image.new("L", (_FINER * side,) * 2)
    draw, kind = ImageDraw.Draw(shape), rng.randrange(4)
    if kind == 0:
        draw.ellipse((0, 0, end, end), 255)
    elif kind == 1:
        draw.rectangle((0, 0, end, end), 255)
    elif kind == 2:
        draw.polygon([(0, end), (end / 2, 0), (end, end)], 255)
    else:
        draw.rectangle((end / 3, 0, 2 * end / 3, end), 255)
        draw.rectangle((0, end / 3, end, 2 * end / 3), 255)
    colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.6, 1), rng.uniform(0.6, 1))
    box = (left, top, left + side, top + side)
    image.paste(tuple(round(255 * each) for each in colour), box, shape.reduce(_FINER))
    return box


def copies(paths: list[Path], folder: Path, every: int) -> dict[Path, Box | None]:
    """Each path's copy, with an object in one of `every`."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, boxes = random.Random(folder.name), {}
    for number, path in enumerate(paths):
        image, copy = Image.open(path).convert("RGB"), folder / f"{number:04}.png"
        boxes[copy] = None if number % every else plant(image, rng)
        image.save(copy, compress_level=1)
    return boxes


def shuffled(folder: Path) -> list[Path]:
    paths = sorted(folder.glob("*/*"))
    return random.Random(0).sample(paths, len(paths))


def trained(data: Path, out: Path, pretrained: bool) -> aet_ext.Run:
    if (path := out / ("pretrained" if pretrained else "own")).exists():
        return aet_ext.Run(path)
    pool = copies(shuffled(data / "train")[:_POOL], out / "pool", 2)
    labels = ["planted" if box else "clean" for box in pool.values()][: 2 * _LABELS]
    labels += [None] * (len(pool) - len(labels))
    return aet_ext.train(list(pool), path, labels=labels, **({} if pretrained else {"pretrained": False}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", choices=["train", "test"], default="test", help="train is for choosing")
    parser.add_argument("--scored", type=int, default=100)
    parser.add_argument("--no-pretrained", dest="pretrained", action="store_false")
    options = parser.parse_args()
    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    out = options.out / options.data.name
    run = trained(options.data, out, options.pretrained)._open
    paths = shuffled(options.data / options.split)[_POOL if options.split == "train" else 0 :]
    boxes = copies(paths[: options.scored], out / options.split, 1)

    (part,) = run.inputs.find(Given(list(boxes))).every_split(run.config.images.format())
    predictor = run.predictor(torch.device("cpu"))
    answers = torch.cat(list(predictor.answers(part.images))).argmax(1)
    hits = []
    for (path, box), (_, heat) in zip(boxes.items(), heatmaps(predictor, part.images, answers), strict=True):
        row, column = np.unravel_index(np.abs(heat).argmax(), heat.shape)
        width, height = Image.open(path).size
        x, y = (column + 0.5) * width / heat.shape[1], (row + 0.5) * height / heat.shape[0]
        hits.append(box[0] <= x <= box[2] and box[1] <= y <= box[3])
    found = (answers == predictor.classes.index("planted")).numpy()
    print(
        f"{options.data.name}: the peak is on the object in {sum(hits)} of {len(hits)} images, "
        f"and in {np.array(hits)[found].sum()} of the {found.sum()} that are classed as having one"
    )


if __name__ == "__main__":
    main()
