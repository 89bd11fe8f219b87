"""Mean IoU on whole test images, from three training masks.

    python -m benchmarks.masks DATA/nuclei DATA/alloy DATA/aerial --out FOLDER

A set has {train,test}/{images,masks} and classes.txt. Results that are in FOLDER already are kept.
"""

import argparse
import itertools
import json
import shutil
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import aet_ext
from benchmarks.objects import object_f1, summary

from .decoding import decoding_warps
from .marks import painted, write_marks
from .peers import Peers

# Each one's kind of marks, and its keywords.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "full": ("masks", {}),
    "quick": ("masks", {"frozen": True}),
    "strokes": ("strokes", {}),
    "no-pretrained": ("masks", {"pretrained": False}),
    "no-unlabelled": ("masks", {}),
    "no-warps": ("masks", {"settings": {"segment.warp": False}}),
    "decoding": ("masks", {}),
    "objects": ("objects", {}),
    "student": ("masks", {}),
}


def ours(root: Path, variant: str, draw: int, out: Path) -> dict[str, Any]:
    (kind, keywords), images = VARIANTS[variant], root / "train/images"
    masks, run = write_marks(root, draw, kind, out / "marks"), out / "runs" / f"{root.name}-{draw}-{variant}"
    if variant == "no-unlabelled":
        (images := out / "images" / f"{root.name}-{draw}").mkdir(parents=True, exist_ok=True)
        for image in painted(root, draw):
            shutil.copy(image, images)
    if variant == "student":
        keywords = {"teacher": run.with_name(f"{root.name}-{draw}-full")}
    shutil.rmtree(run, ignore_errors=True)
    with decoding_warps() if variant == "decoding" else nullcontext():
        start = time.perf_counter()
        trained = aet_ext.train(images, run, masks=masks, seed=draw, **keywords)
        row = {"variant": variant, "draw": draw, "seconds": time.perf_counter() - start}
        scores = trained.evaluate(
            root / "test/images", masks=root / "test" / kind.replace("strokes", "masks")
        )
    row |= {"mean_iou": scores["mean_iou"], "iou": list(scores["iou"].values())}
    if variant != "student":
        row["estimate"] = {key: trained.evaluate()[key] for key in ("mean_iou", "interval")}
    if variant in ("full", "objects") and (truth := root / "test/objects").exists():
        found = trained.predict(root / "test/images", objects=True)
        theirs = (np.asarray(Image.open(next(truth.glob(f"{Path(name).stem}.*")))) for name in found.paths)
        row["f1"], row["count_error"] = summary(map(object_f1, found.object_masks, theirs))
    return row


def table(rows: list[dict[str, Any]]) -> str:
    def cell(variant: str, name: str) -> str:
        found = [100 * row["mean_iou"] for row in rows if (row["variant"], row["set"]) == (variant, name)]
        return f"{np.mean(found):.1f} ({', '.join(f'{each:.1f}' for each in found)})" if found else ""

    names, variants = (list(dict.fromkeys(row[key] for row in rows)) for key in ("set", "variant"))
    lines = [["", *names], *([variant, *(cell(variant, name) for name in names)] for variant in variants)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--variants", default=",".join(["peers", *VARIANTS]))
    parser.add_argument("--draws", default="0,1,2")
    options = parser.parse_args()
    draws, results = list(map(int, options.draws.split(","))), options.out / "results.jsonl"
    options.out.mkdir(parents=True, exist_ok=True)
    results.touch()

    def stored() -> list[dict[str, Any]]:
        return list(map(json.loads, results.read_text().splitlines()))

    for variant, root in itertools.product(options.variants.split(","), options.sets):
        last = "boosting-strokes" if variant == "peers" else variant
        done = {row["draw"] for row in stored() if (row["set"], row["variant"]) == (root.name, last)}
        if not (left := [draw for draw in draws if draw not in done]):
            continue
        if variant == "peers":
            rows = Peers(root, options.out).scores(left, ["masks", "strokes"])
        elif (root / "train" / VARIANTS[variant][0].replace("strokes", "masks")).exists():
            rows = (ours(root, variant, draw, options.out) for draw in left)
        else:
            continue
        for row in rows:
            with results.open("a") as file:
                print(json.dumps({"set": root.name} | row), file=file)
    print(table(stored()))


if __name__ == "__main__":
    main()
