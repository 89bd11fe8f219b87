"""Heat maps: their values, their place in the image, their files, and every route that has a classifier."""

import math
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import aet_ext
from aet_ext.features.networks import Networks
from aet_ext.features.space import FeatureSpace, LinearMap
from aet_ext.images import ImageFormat
from aet_ext.models import Backbone, Classifier
from aet_ext.tasks.classify.evidence import evidence
from aet_ext.tasks.classify.heatmaps import heatmaps, overlay
from aet_ext.tasks.classify.predictor import ClassPredictor
from aet_ext.transforms import Preprocessing
from benchmarks.heatmaps import plant
from python_tests.compatibility.pin import runs_of
from python_tests.support import aet, class_folder, examples, finish, hub_file, predictor_of, python, texture

STORED = Path(__file__).parents[1] / "compatibility"
RUN, DATA = STORED / "format-3/runs/calibrated", STORED / "format-3/data"
PLAIN = {"mean": (0.0,) * 3, "std": (1.0, 2.0, 4.0)}


def red_finder(cell=2, gain=16.0, vector=False, turned=False, **preprocessing):
    """The log-odds of class 1 are `gain` times the image's mean red."""
    red = nn.Conv2d(3, 1, 1, bias=False)
    red.weight.data = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    layers = {"cells": nn.AvgPool2d(cell), "red": red} | ({"all": nn.AdaptiveAvgPool2d(1)} if vector else {})
    model = Classifier(Backbone(layers, out_channels=1), Preprocessing(**PLAIN, **preprocessing))
    last = LinearMap(torch.tensor([[0.0], [gain]]), torch.zeros(2))
    model.classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)
    if turned:
        model.orient = lambda views: views.rot90(1, (2, 3)).flip(2).rot90(1, (2, 3))
    return ClassPredictor(Networks(predictor_of(model).config, model), ("none", "red"))


def on_turns_and_mirrors(**options):
    """A head on the statistics of `red_finder`'s map, as for images with no "up"."""
    networks = red_finder(**options).networks
    networks.own.upright = False
    space = FeatureSpace(networks.sources, [LinearMap(torch.eye(4), torch.zeros(4))], [1.0])
    head = LinearMap(torch.tensor([[0.0] * 4, [1.0] * 4]), torch.zeros(2))
    return ClassPredictor(networks, ("none", "red"), space=space, head=head)


def peak(heat):
    """`(x, y)`, as shares of the sides."""
    rows, columns = np.nonzero(np.abs(heat) > 0.9 * np.abs(heat).max())
    return (columns.mean() + 0.5) / heat.shape[1], (rows.mean() + 0.5) / heat.shape[0]


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*.png")
        if path.is_file()
    }


def test_a_place_gets_its_share_of_the_margin_above_the_average():
    image = torch.zeros(3, 32, 32)
    image[0, :, :16] = 1
    # The margin is 8, the halves have 16 and 0 for each unit of area, and the grid has 16 cells a side.
    heat = evidence(red_finder(), image, 1)
    assert heat[16, 4] == pytest.approx(8 / (2 * 16 * 8), rel=0.08)
    assert heat[16, 26] == pytest.approx(-8 / (2 * 16 * 8), rel=0.08)
    assert evidence(red_finder(), image, 0)[16, 4] == pytest.approx(-8 / (2 * 16 * 3), rel=0.08)


@pytest.mark.parametrize(
    "form",
    [ImageFormat(32, 32, 3, whole=True), ImageFormat(32, 32, 3), ImageFormat(64, 64, 3, resize=False)],
    ids=["padded", "cut", "unscaled"],
)
@pytest.mark.parametrize(
    "make",
    [
        red_finder,
        lambda: red_finder(vector=True),
        lambda: red_finder(turned=True, size=(48, 48), crop=(40, 40)),
        lambda: on_turns_and_mirrors(size=(24, 40), whole=True),
        lambda: on_turns_and_mirrors(vector=True),
    ],
    ids=["plain", "vector", "turned and cropped", "no up", "no up, from a vector"],
)
def test_the_heat_lies_on_the_thing_as_a_viewer_shows_it(form, make, tmp_path):
    rng, places = random.Random(0), []
    for number, (width, height) in enumerate([(121, 80), (80, 110), (80, 80), (100, 81)]):
        x, y = (side // 2 + rng.choice([-1, 1]) * rng.randint(10, 18) for side in (width, height))
        image, exif = Image.new("RGB", (width, height), (0, 90, 90)), Image.Exif()
        image.paste((255, 90, 90), (x - 4, y - 4, x + 4, y + 4))
        exif[0x0112] = 6 if number % 2 else 1
        (image.rotate(90, expand=True) if number % 2 else image).save(tmp_path / f"{number}.png", exif=exif)
        places.append((x, y, width, height))
    found = heatmaps(make(), examples(tmp_path, form).images, torch.ones(4, dtype=torch.long))
    for (x, y, width, height), (picture, heat) in zip(places, found, strict=True):
        assert picture.size == heat.shape[::-1] and max(picture.size) == 512
        assert picture.width / picture.height == pytest.approx(width / height, rel=0.01)
        assert picture.getpixel((x * picture.width // width, y * picture.height // height)) == (255, 90, 90)
        assert math.dist(np.multiply(peak(heat), (width, height)), (x, y)) < 3
        assert heat.max() > -heat.min()


def test_only_strong_evidence_is_drawn_strong():
    def tint(heat):
        shown = np.asarray(overlay(Image.new("RGB", (3, 1), (200, 30, 30)), np.array([heat]))).astype(int)
        return (shown[0, :, 0] - shown[0, :, 2]).tolist()

    assert tint([1, 0, -1]) == tint([50, 0, -50]) == pytest.approx([191, 0, -191], abs=1)
    assert tint([0.02, 0, -0.02]) == pytest.approx([4, 0, -4], abs=1)
    for predictor in (red_finder(), on_turns_and_mirrors()):  # The spread of a blank has no slope.
        assert evidence(predictor, torch.full((3, 32, 32), 0.5), 1).abs().max() < 1e-4


def test_a_picture_shows_the_evidence_for_the_predicted_label(tmp_path):
    run, paths = aet_ext.Run(RUN), sorted(DATA.rglob("*.png"))[::5]
    predicted = run.predict(paths, heatmaps=tmp_path / "maps")
    assert np.array_equal(predicted.probabilities, run.predict(paths).probabilities)
    images = examples(paths, run._open.config.images.format()).images
    labels = torch.tensor([predicted.classes.index(label) for label in predicted.labels])
    found = heatmaps(run._open.predictor(torch.device("cpu")), images, labels)
    for path, each in zip(sorted((tmp_path / "maps").rglob("*.png")), found, strict=True):
        assert Image.open(path).tobytes() == overlay(*each).tobytes()


def test_names_neither_collide_nor_leave_the_folder(tmp_path, monkeypatch):
    long = "é" * 125
    names = ["a.png", "a.jpg", "B.png", "b.png", "a.jpg.png/50% é.png", f"{long}1.png", f"{long}2.png"]
    for name in names:
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        texture(0).save(tmp_path / "photos" / name)
    aet(
        "predict", RUN, tmp_path / "photos", "--heatmaps", tmp_path / "maps", "--out", tmp_path / "maps/p.csv"
    )
    assert set(files(tmp_path / "maps")) == {
        *("a.png.png", "a.jpg~2.png", "B.png.png", "b.png~2.png", "a.jpg.png/50% é.png.png"),
        *(f"{long[:120]}.png", f"{long[:120]}~2.png"),
    }
    run = aet_ext.Run(RUN)
    monkeypatch.chdir(tmp_path / "photos/a.jpg.png")
    run.predict(["../a.png", "50% é.png", tmp_path / "photos/a.png"], heatmaps=tmp_path / "listed")
    assert set(files(tmp_path / "listed")) == {"a.png.png", "a.png~2.png", "a.jpg.png/50% é.png.png"}
    run.predict(np.zeros((2, 20, 30, 3), np.uint8), heatmaps=tmp_path / "arrays")
    assert set(files(tmp_path / "arrays")) == {"0.png", "1.png"}
    assert sorted(os.listdir(tmp_path)) == ["arrays", "listed", "maps", "photos"]


def test_a_folder_that_cannot_be_used_is_refused_before_any_work(tmp_path, monkeypatch):
    photos, known = (class_folder(tmp_path / name, 1) for name in ("photos", "known"))
    before, new = files(tmp_path), tmp_path / "new"
    monkeypatch.setattr("aet_ext.tasks.open_run.OpenRun.predictor", None)
    for options, cause in (
        ([known], "not an empty folder"),
        ([known / "down/down000.png"], "not an empty folder"),
        ([known / "down/down000.png/maps"], "not a folder that you can write to"),
        ([photos / "maps"], "among the images"),
        ([known / "maps", "--examples", known], "among the images"),
        ([new, "--sort-into", new / "sorted"], "folders apart"),
        ([tmp_path / "p.csv", "--out", tmp_path / "p.csv"], "will be a file"),
        ([new, "--objects"], "--objects is for a run that predicts masks"),
    ):
        assert cause in aet("predict", RUN, photos, "--heatmaps", *options, expect=2).err
    assert files(tmp_path) == before and sorted(os.listdir(tmp_path)) == ["known", "photos"]


def heat_of_a_spot(run, monkeypatch, tmp_path, **keywords):
    """What a spot about (44, 20) adds to one label's heat in a blank image of 64x64."""
    found = []

    def for_one_label(predictor, image, _label):
        found.append(evidence(predictor, image, 0))
        return found[-1]

    monkeypatch.setattr("aet_ext.tasks.classify.heatmaps.evidence", for_one_label)
    images = np.full((2, 64, 64, run._open.config.images.channels), 100, np.uint8)
    images[1, 12:28, 36:52] = 255
    run.predict(images, heatmaps=tmp_path / "maps", **keywords)
    assert len(files(tmp_path / "maps")) == 2
    return (found[1] - found[0]).numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [each / "runs" / name for each in sorted(STORED.glob("format-*")) for name in runs_of(each)],
    ids=lambda path: f"{path.parts[-3]}-{path.name}",
)
def test_every_stored_run_has_heat_maps(path, monkeypatch, tmp_path):
    run = aet_ext.Run(path)
    known = None if run._open.predictor(torch.device("cpu")).head else path.parents[1] / "data"
    assert heat_of_a_spot(run, monkeypatch, tmp_path, examples=known).std() > 0


@pytest.mark.slow
def test_a_student_and_a_head_on_examples_have_them(monkeypatch, tmp_path):
    settings = {"backbone.width": 4, "training.batch_size": 8}
    student = aet_ext.train(DATA, tmp_path / "student", teacher=RUN, steps=4, settings=settings)
    assert heat_of_a_spot(student, monkeypatch, tmp_path / "1").std() > 0
    assert heat_of_a_spot(aet_ext.Run(RUN), monkeypatch, tmp_path / "2", examples=DATA).std() > 0


# Their cells see little of the image, so that even random weights put a spot's heat on the spot.
NETWORKS = """
from torch import nn

def sequence(pretrained):
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(True), nn.Conv2d(8, 8, 2, 2), nn.ReLU(True))

class Vector(nn.Module):
    def __init__(self, pretrained):
        super().__init__()
        self.layers = sequence(pretrained)

    def forward(self, images):
        return self.layers(images).mean((2, 3))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("timm:test_vit", "tokens"),
        ("timm:test_efficientnet", "stages"),
        ("python:spot_nets.py:sequence", "sizes"),
        ("python:spot_nets.py:Vector", "last"),
    ],
)
def test_each_way_to_read_a_pretrained_network_finds_a_spot(name, reading, monkeypatch, tmp_path):
    import timm

    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    Path("spot_nets.py").write_text(NETWORKS)
    settings = {"pretrained.name": name, "pretrained.size": [64, 64], "pretrained.bfloat16": False}
    trust = [name] if name.startswith("python:") else []
    if not trust:
        torch.save(timm.create_model(name.removeprefix("timm:")).state_dict(), "weights.pt")
        settings["pretrained.weights"] = "weights.pt"
    run = aet_ext.train(DATA, "run", pretrained=True, frozen=True, settings=settings, trust=trust)
    assert run._open.folder.record.recipe.reading == reading
    assert math.dist(np.multiply(peak(heat_of_a_spot(run, monkeypatch, tmp_path)), 64), (44, 20)) < 14


@pytest.mark.slow
def test_with_no_flags_the_strongest_colour_is_on_a_planted_object(tmp_path):
    hub_file("vit_small_patch14_dinov2.lvd142m")
    rng, images = random.Random(0), [texture(seed) for seed in range(30)]
    boxes = [plant(image, rng) for image in images[10:]]
    run = aet_ext.train(images[:20], tmp_path / "run", labels=["clean"] * 10 + ["planted"] * 10)
    run.predict(images[20:], heatmaps=tmp_path / "maps")
    hits = 0
    for number, (left, top, right, bottom) in enumerate(boxes[10:]):
        shown = np.asarray(Image.open(tmp_path / f"maps/{number}.png")).astype(int)
        x, y = peak(shown[..., 0] - shown[..., 2])
        hits += left <= 64 * x <= right and top <= 64 * y <= bottom
    assert hits >= 9


@pytest.mark.slow
def test_two_processes_write_what_one_does(tmp_path):
    photos = class_folder(tmp_path / "photos", 1)
    aet("predict", RUN, photos, "--heatmaps", tmp_path / "one")
    options = ("--heatmaps", tmp_path / "two", "--out", tmp_path / "two/p.csv")
    finish(python("-m", "aet_ext", "predict", RUN, photos, *options, processes=2))
    assert files(tmp_path / "one").keys() == files(tmp_path / "two").keys() and files(tmp_path / "one")
    for name in files(tmp_path / "one"):
        one, two = (np.asarray(Image.open(tmp_path / each / name)).astype(int) for each in ("one", "two"))
        assert np.abs(one - two).max() <= 1
