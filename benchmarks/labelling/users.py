"""Scripted users who know the truth. Each waits for the page to finish learning before going on."""

import csv
import io
import math
import random
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.graph import MCP_Geometric

import aet_ext

from .driver import Command, cards, drag, saved, until_shown

_IMAGES, _ACTIONS, _STROKES, _OF_AN_IMAGE, _LONGEST = 500, 100, 60, 15, 200


def labeller(browser: Any, root: Path, folder: Path, seed: int, pictures: Path | None) -> dict[str, Any]:
    """`root` has class folders, of which the page sees nothing. The classes are named on the command line."""
    (data := folder / "cells").mkdir()
    truth, classes = {}, sorted(each.name for each in root.iterdir())
    for number, path in enumerate(random.Random(seed).sample(sorted(root.glob("*/*")), _IMAGES)):
        truth[Path(shutil.copy(path, data / f"{number:03}{path.suffix}")).name] = path.parent.name
    page, left = browser.new_page(viewport={"width": 1280, "height": 720}), _ACTIONS - 2  # Two finish.
    with Command(data, folder / "labelled", "--classes", ",".join(classes)) as server:
        page.goto(server.link)
        while True:
            until_shown(page)
            shown = cards(page)
            wrong = {at: truth[name] for at, (name, guess) in enumerate(shown) if guess != truth[name]}
            is_blank = not any(guess for _, guess in shown)
            cost = len(wrong) + (0 if is_blank else len(set(wrong.values()))) + 1
            if cost > left:
                break
            left -= cost
            for name in wrong.values() if is_blank else dict.fromkeys(wrong.values()):
                for at in () if is_blank else (at for at in wrong if wrong[at] == name):
                    page.click(f"#card-{at}")
                page.keyboard.press(str((classes.index(name) + 1) % 10))
            saved(page)
            state = server.until(lambda state: state["idle"])
            until_shown(page, f"() => document.querySelector('#grid').dataset.fits >= {state['fits']}")
            page.wait_for_timeout(300)
            _photograph(page, pictures, "labelling")
            page.keyboard.press("Enter")
            saved(page)
        state = server.until(lambda state: state["idle"])
        page.keyboard.press("f")
        page.keyboard.press("Enter")
        server.finished()
        _photograph(page, pictures, "labelled")
    with (folder / "labelled/predictions.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    others = [row["label"] == truth[row["path"]] for row in rows if not row["given"]]
    return {
        "keys and clicks": _ACTIONS - left,
        "labels": len(rows) - len(others),
        "right in the folder": np.mean(
            [(row["given"] or row["label"]) == truth[row["path"]] for row in rows]
        ),
        "right among the unlabelled": np.mean(others),
        "the page's estimate of that": [round(state["score"][key], 3) for key in ("value", "low", "high")],
    }


def painter(browser: Any, root: Path, folder: Path, seed: int, pictures: Path | None) -> dict[str, Any]:
    """`root` has `classes.txt`, and `images` and `masks` under `train` and `test`."""
    classes, images = (root / "classes.txt").read_text().split(), root / "train/images"
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    with Command(images, folder / "painted", "--paint", "--classes", ",".join(classes)) as server:
        page.goto(server.link)
        for number in range(_STROKES):
            page.wait_for_selector("#canvas[data-image]")
            for key in "." * seed if not number else "n" * (number % _OF_AN_IMAGE == 0):
                with page.expect_response("**/ask/view"):
                    page.keyboard.press(key)
            is_last = number % _OF_AN_IMAGE == _OF_AN_IMAGE - 1
            image = server.ask("ask/image", {"name": page.inner_text("#image-name")})
            truth = np.array(Image.open(root / "train/masks" / f"{Path(image['name']).stem}.png"))
            server.until(lambda state: state["current"])
            guess, marks = (
                np.array(
                    Image.open(
                        io.BytesIO(
                            server.fetch(f"show/tile?layer={layer}&row={image['row']}&level=0&y=0&x=0")
                        )
                    )
                )
                for layer in ("guess", "marks")
            )
            is_first = number < len(classes)  # A stroke of each class comes before any prediction.
            guess = np.full_like(guess, 255) if is_first else np.where(marks == truth, truth, guess)
            label, width, points = _stroke(truth, guess, [number] if is_first else [*range(len(classes))])
            page.keyboard.press(str(label + 1))
            page.fill("#brush", str(round(100 * math.log(width, 1000))))
            drag(page, points, truth.shape)
            saved(page)
            if is_last:
                state = server.until(lambda state: state["idle"])
        _photograph(page, pictures, "painting")
        page.keyboard.press("f")
        page.keyboard.press("Enter")
        server.finished()
        _photograph(page, pictures, "painted")
        page.keyboard.press("Escape")
        for x, y in server.ask(
            "ask/spots", {"row": image["row"]}
        ):  # After the run, which has only the strokes.
            if page.get_attribute("#check", "aria-pressed") != "true":
                page.keyboard.press("k")
                page.wait_for_selector("#check[aria-pressed=true]")
            page.keyboard.press(str(truth[y, x] + 1))
        saved(page)
        checked = server.until(lambda state: state["idle"])["score"]
        _photograph(page, pictures, "checked")
    run, masks = aet_ext.Run(folder / "painted/run"), {each.stem for each in folder.glob("painted/masks/*")}
    others = [each for each in sorted(images.iterdir()) if each.stem not in masks]
    truths = [root / "train/masks" / f"{each.stem}.png" for each in others]
    scores = run.evaluate(root / "test/images", masks=root / "test/masks")
    return {
        "mean IoU on the unpainted training images": run.evaluate(others, masks=truths)["mean_iou"],
        "strokes": _STROKES,
        "right on the last image": np.mean(guess == truth),
        "the page's estimate of that, from 20 spots": [
            round(checked[key], 3) for key in ("value", "low", "high")
        ],
        "painted pixels": sum(each["amount"] for each in state["classes"]),
        "mean IoU on the test images": scores["mean_iou"],
        "by class": {name: round(value, 3) for name, value in scores["iou"].items()},
        "the page's score on held-out strokes": state["score"]
        and [round(state["score"][key], 3) for key in ("value", "low", "high")],
    }


def _stroke(truth: np.ndarray, guess: np.ndarray, classes: list[int]) -> tuple[int, float, list[Any]]:
    """Along the mistake that matters most, where a pixel counts more in a rare class, on either side."""
    areas = np.bincount(truth.ravel(), minlength=256)
    worth, found = np.where(areas, 1 / areas.clip(1), 0), []
    for label in classes:
        depth = ndimage.distance_transform_edt(truth == label)
        parts, count = ndimage.label((truth == label) & (guess != label), np.ones((3, 3)))
        if count:
            sizes = ndimage.sum(worth[truth] + worth[guess], parts, range(1, count + 1))
            found.append((sizes.max(), label, parts == 1 + sizes.argmax(), depth))
    _, label, part, depth = max(found, key=lambda each: each[0])
    costs, end = (
        np.where(part, 1 / depth.clip(1, 6), -1),
        np.unravel_index((depth * part).argmax(), part.shape),
    )
    for _ in range(2):  # The end that is furthest from one end.
        far = (paths := MCP_Geometric(costs)).find_costs([end])[0]
        end = np.unravel_index(np.where(np.isfinite(far), far, -1).argmax(), part.shape)
    path = np.array(paths.traceback(end))
    path = path[max(0, len(path) - _LONGEST) // 2 :][:_LONGEST]
    # It stops short of the class's edge, so that a brush of some width fits.
    inner = np.flatnonzero(depth[*path.T] >= min(3, np.median(depth[*path.T])))
    path = path[inner[0] : inner[-1] + 1]
    width = float(np.clip(2 * np.quantile(depth[*path.T], 0.1) - 1, 1.5, 12))
    return label, width, [(float(x), float(y)) for y, x in [*path[::3], path[-1]]]


def _photograph(page: Any, folder: Path | None, name: str) -> None:
    for width, height in ((1920, 1080), (1280, 720)) if folder else ():
        page.set_viewport_size({"width": width, "height": height})
        page.wait_for_timeout(500)
        page.screenshot(path=f"{folder}/{name}-{width}.png")
