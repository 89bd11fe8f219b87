"""What is learned in the background, and finishing."""

import csv
import io

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.segmentation import find_boundaries

import aet_ext
from aet_ext.config.build import NoWeights
from aet_ext.features.pretrained import PretrainedFeatures
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.lottery import drawn_images
from python_tests.segment.scenery import KNOWN, NAMES, TINY, mean_iou
from python_tests.support import hub_file

pytestmark = pytest.mark.slow


def truth(name):
    return "abc"[int(name[:2]) % 3]


def label_a_screen(user, count):
    cards = user.cards("suggested", count)
    user.change("label", labels={card["name"]: truth(card["name"]) for card in cards})
    return cards


def test_with_no_network_it_says_so_and_still_learns(serve, photos, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise NoWeights("no connection")

    monkeypatch.setattr("aet_ext.tasks.new_job.build_pretrained", offline)
    (photos / "89.png").write_bytes(b"")
    Image.new("RGB", (16, 16), "red").save(photos / "88.png")
    with serve(photos, learn=True, pretrained=None, classes=tuple("abc")) as user:
        assert "could not be downloaded" in user.settled()["notes"][0]
        assert [[card["name"] for card in user.cards(view, 1)] for view in ("bad", "novel")] == [
            ["89.png"],
            ["88.png"],
        ]
        user.change("skip", images=["88.png"], skipped=True)
        assert not any(card["guess"] for card in label_a_screen(user, 16))
        user.settled()
        assert sum(card["guess"] == truth(card["name"]) for card in label_a_screen(user, 32)) >= 28
        state = user.settled()
        assert 0.5 < state["score"]["low"] < state["score"]["value"] <= state["score"]["high"]
        assert all(each["count"]["low"] <= 30 <= each["count"]["high"] + 1 for each in state["classes"])
        assert sum(user.amounts().values()) == 48

        # Training finds the random part of the suggestions again, from the labels alone.
        format = aet_ext.images.ImageFormat(16, 16, 3)
        folder = Inputs(Given(photos, tmp_path / "out/labels.csv", skip_bad=True)).train(format)
        assert drawn_images(folder, folder.images).sum() >= 11

        of_a = user.cards("class", 50, name="a")
        assert of_a[0]["label"] == "a" and (of_a[-1]["label"], of_a[-1]["guess"]) == (None, "a")
        user.change("label", labels={of_a[0]["name"]: "b"})
        user.settled()
        assert [(card["name"], card["guess"]) for card in user.cards("suspects", 1)] == [
            (of_a[0]["name"], "a")
        ]


def test_training_finds_the_pages_features_in_the_cache(serve, photos, tmp_path, monkeypatch):
    hub_file("vit_small_patch14_dinov2.lvd142m")
    for path in sorted(photos.iterdir())[6:]:
        path.unlink()
    with serve(photos, learn=True, pretrained=None) as user:
        label_a_screen(user, 6)
        assert not user.settled()["notes"]
    encoded, run = [], PretrainedFeatures.run
    monkeypatch.setattr(PretrainedFeatures, "run", lambda *given: encoded.append(given) or run(*given))
    aet_ext.train(photos, tmp_path / "run", labels=tmp_path / "out/labels.csv")
    assert not encoded


def test_finishing_can_be_stopped_and_keeps_earlier_results(serve, photos, tmp_path):
    out = tmp_path / "out"
    with serve(photos, classes=tuple("abc")) as user:
        user.desk.finishing.options["steps"] = 2
        label_a_screen(user, 16)
        user.fetch("finish", {})
        assert "being fitted" in user.refused("add", 503, name="d")
        user.fetch("stop", {})
        assert user.ask("state")["finishing"] == {
            "progress": None,
            "failure": "",
            "result": None,
            "fresh": False,
        }
        (out / "predictions.csv").write_text("from an earlier finish")
        label_a_screen(user, 4)
        user.fetch("finish", {})
        result = user.finished()
        assert sum(each["estimate"] for each in result["counts"].values()) == pytest.approx(90, abs=0.5)
        assert b"<html" in user.fetch("result/report.html")
    with (out / "predictions.csv").open(newline="") as file:
        assert sum(bool(row["given"]) for row in csv.DictReader(file)) == 20
    assert (out / "earlier/1/predictions.csv").read_text() == "from an earlier finish"
    assert aet_ext.Run(out / "run").evaluate()["interval"] == result["interval"]


def test_a_few_strokes_give_a_mask_an_estimate_a_next_image_and_a_run(serve, scenes, tmp_path):
    true = np.array(Image.open(scenes.parent / "masks/0_mask.png"))

    def layer(name):
        return np.array(Image.open(io.BytesIO(user.fetch(f"show/tile?layer={name}&row=0&level=0&y=0&x=0"))))

    with serve(scenes, learn=True, paint=True, classes=("spare", *NAMES)) as user:
        user.ask("ask/view", {"row": 0, "window": [0, 0, 96, 96], "x": 0, "y": 0})
        assert (layer("guess") == 255).all()
        for y, x in np.random.default_rng(0).integers(96, size=(150, 2)).tolist():
            user.change("stroke", image="0.png", label=NAMES[true[y, x]], radius=0.5, points=[[x, y]])
        state = user.settled()
        assert state["current"] and not state["notes"]
        assert mean_iou([layer("guess") - 1], [true]) > 0.7
        is_edge = find_boundaries(true)
        assert layer("doubt")[is_edge].min() < layer("doubt")[~is_edge].mean()
        assert state["score"]["low"] <= state["score"]["value"] <= state["score"]["high"]
        # Every fourth spot is answered wrongly, and a fit that learned those would not notice.
        answers = []
        for number, (x, y) in enumerate(user.ask("ask/spots", {})):
            answers.append((y, x, (true[y, x] + (number % 4 == 0)) % 3))
            user.change("stroke", image="0.png", label=NAMES[answers[-1][2]], radius=0.5, points=[[x, y]])
        score = user.settled()["score"]
        assert score["name"] == "Estimated accuracy" and score["value"] == pytest.approx(0.75, abs=0.08)
        assert not {(x, y) for y, x, _ in answers} & set(map(tuple, user.ask("ask/spots", {})))
        for y, x, _ in answers:
            user.change("stroke", image="0.png", label=None, radius=0.5, points=[[x, y]])
        assert user.ask("ask/next", {"row": 0, "offered": []}).items() > {"x": 48, "y": 48}.items()
        user.change("merge", name="spare", into=None)
        user.settled()
        assert mean_iou([layer("guess")], [true]) > 0.7
        assert user.ask("ask/areas", {})["shares"] == pytest.approx(
            np.bincount(layer("guess").ravel()) / 96**2
        )

        user.desk.finishing.options |= {"steps": 2, "settings": KNOWN | TINY}
        user.fetch("finish", {})
        assert sum(each["pixels"] for each in user.finished()["areas"].values()) == 4 * 96**2
    assert mean_iou([np.array(Image.open(tmp_path / "out/predictions/0.png"))], [true]) > 0.7
    assert not torch.nn.modules.module._global_forward_pre_hooks
