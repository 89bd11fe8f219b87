"""`pretrained` and `frozen`, with the real weights of DINOv2 and ResNet-18."""

import shutil
import signal
import sqlite3

import numpy as np
import pytest
import torch

import aet_ext
from aet_ext import InputError
from aet_ext.features.pretrained import PretrainedFeatures, as_colour
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import demo_path, find_images
from python_tests.support import SMALL, TINY, aet, at_step, class_folder, finish, hub_file, python

DINO, RESNET = "vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"
QUICK = {"pretrained.size": [42, 42]}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clothes():
    listing = find_images(demo_path()).train
    listing = listing.subset(torch.isin(listing.labels, torch.tensor([1, 4, 7, 9]))).subset(torch.arange(260))
    return load_images(listing, ImageFormat(28, 28, 1)).read(torch.arange(260)), listing.labels


@pytest.fixture(scope="module")
def run(clothes, tmp_path_factory):
    hub_file(DINO)
    images, labels = clothes
    few = labels[:200].masked_fill(torch.arange(200) >= 30, -1)
    out, settings = tmp_path_factory.mktemp("run"), QUICK | {"labels.held_out": 0}
    return aet_ext.train(images[:200], out, labels=few, pretrained=True, frozen=True, settings=settings)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("a download"))


def test_a_few_labels_give_a_good_classifier_that_opens_offline(run, clothes, offline, tmp_path):
    images, labels = clothes
    moved = aet_ext.Run(shutil.copytree(run, tmp_path / "moved"))
    scores = moved.evaluate(images[200:], labels=labels[200:])
    assert scores["accuracy"] > 0.9 and scores["accuracy"] >= scores["labels_only_accuracy"]
    assert scores["untrained_accuracy"] < 0.6
    predicted, expected = moved.predict(images[200:]), aet_ext.load(moved).predict(images[200:]).detach()
    assert (predicted.probabilities.argmax(1) == expected.argmax(1).numpy()).all()


def test_the_features_are_timm_s_own(run, clothes):
    timm = pytest.importorskip("timm")
    network = timm.create_model(DINO, pretrained=True, img_size=42).eval()
    source = run._open.pretrained()
    images = torch.rand(2, 3, 42, 42)
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    tokens = network.forward_features((images - mean) / std)
    patches = tokens[:, 1:]
    expected = torch.cat([tokens[:, 0], patches.mean(1), patches.amax(1), patches.std(1, correction=0)], 1)
    assert source(images).shape == (2, 4 * 5 * 384)
    torch.testing.assert_close(source(images)[:, -5 * 384 : -384], expected, atol=1e-3, rtol=1e-3)


def test_new_labels_run_the_network_only_to_probe_their_symmetry(
    run, clothes, offline, tmp_path, monkeypatch
):
    images, labels = clothes
    encoded, through = [], PretrainedFeatures.run
    monkeypatch.setattr(PretrainedFeatures, "run", lambda *call: encoded.extend(call[1]) or through(*call))
    more = labels[:200].masked_fill(torch.arange(200) >= 60, -1)
    again = aet_ext.train(images[:200], tmp_path, labels=more, start_from=run, frozen=True)
    assert len(encoded) <= 4 * 30  # Three turns and a mirror, for each new label at most.
    monkeypatch.setattr(PretrainedFeatures, "run", lambda *_: pytest.fail("a network ran"))
    with pytest.raises(InputError, match="give them again"):
        again.suggest(images[:200])
    learner = aet_ext.Learner(start_from=run, frozen=True, pretrained=True).fit(images[:200], more)
    assert learner.run_.settings["pretrained"] == run.settings["pretrained"]
    assert len(again.suggest(images[:200], labels=more, count=5)) == 5
    # The first head's labels are not in this one, so its held-out images can be scored.
    assert again._folder.split().inherited() == {}


def test_onnx_gives_the_labels_of_predict(run, clothes, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(run.export(tmp_path / "model.onnx"))
    (shares,) = session.run(["probabilities"], {"images": clothes[0][200:].numpy()})
    assert (shares.argmax(1) == run.predict(clothes[0][200:]).probabilities.argmax(1)).all()
    assert np.abs(shares - run.predict(clothes[0][200:]).probabilities).max() < 0.01
    assert "cls_token" in torch.load(run.export(tmp_path / "weights.pt", format="state-dict"))


def test_joined_training_resumes_offline_and_reports(tmp_path, monkeypatch):
    file, data = hub_file(RESNET), class_folder(tmp_path / "data", size=(80, 80))
    network = ["--set", f"pretrained.name=timm:{RESNET}", "--set", f"pretrained.weights={file}"]
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda _: signal.raise_signal(signal.SIGINT))
        aet(
            "train",
            data,
            "--out",
            tmp_path / "run",
            "--pretrained",
            "--no-up",
            "--steps",
            4,
            *TINY,
            *network,
            expect=130,
        )
    assert "no head yet" in aet("evaluate", tmp_path / "run", data, expect=2).err
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("a download"))
    run = aet_ext.resume(tmp_path / "run")
    assert (run.settings["images"]["size"], run.settings["head"]["network_size"]) == ((80, 80), (64, 64))
    assert list(run._open.networks().sources) == ["pretrained", "own"]
    assert run.evaluate(data)["accuracy"] == 1
    assert "labels alone" in run.report().read_text()
    assert run.export(tmp_path / "own.pt", format="state-dict").exists()


@pytest.mark.parametrize("name", ["torchvision:squeezenet1_1", "timm:test_vit", "timm:test_convnext"])
def test_another_network_stands_in_from_a_file_and_no_labels_give_a_run_to_embed_with(name, tmp_path):
    library, model = name.split(":")
    make = pytest.importorskip(library)
    network = make.create_model(model) if library == "timm" else make.models.get_model(model)
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    images = torch.randint(256, (12, 5, 20, 30), dtype=torch.uint8)
    settings = {"pretrained.weights": str(tmp_path / "weights.pt")}
    run = aet_ext.train(
        images, tmp_path / "run", backbone=name, pretrained=True, frozen=True, settings=settings
    )
    assert np.linalg.matrix_rank(run.embed(images).features, 1e-3) == 11  # Twelve images, less their mean.
    assert len(run.suggest(images, count=3)) == 3


def test_bands_become_three_runs_of_neighbours():
    def mixed(count):
        return as_colour(torch.arange(float(count)).view(1, -1, 1, 1)).flatten().tolist()

    assert [mixed(1), mixed(2), mixed(3), mixed(6)] == [[0, 0, 0], [0, 0.5, 1], [0, 1, 2], [0.5, 2.5, 4.5]]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    return aet_ext.train(class_folder(root / "data"), root / "run", steps=3, settings=SMALL), root / "data"


def test_a_damaged_cache_is_noticed_and_changes_nothing(own, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("AET_CACHE", str(tmp_path / "cache"))
    run = aet_ext.train(own[1], tmp_path / "run", start_from=own[0], frozen=True)
    expected = run.predict(own[1]).probabilities
    (path,) = (tmp_path / "cache/features").iterdir()
    with sqlite3.connect(path) as database:
        database.execute("UPDATE features SET vector = zeroblob(length(vector))")
    np.testing.assert_allclose(run.predict(own[1]).probabilities, expected, atol=1e-4)
    assert "was damaged" in caplog.text


def test_two_processes_share_the_encoding(own, tmp_path, monkeypatch):
    alone = aet_ext.train(own[1], tmp_path / "one", start_from=own[0], frozen=True).predict(own[1])
    monkeypatch.setenv("AET_CACHE", str(tmp_path / "cache"))
    arguments = ("train", own[1], "--from", own[0].path, "--frozen", "--out", tmp_path / "two")
    finish(python("-m", "aet_ext", *arguments, processes=2))
    together = aet_ext.Run(tmp_path / "two").predict(own[1])
    np.testing.assert_allclose(together.probabilities, alone.probabilities, atol=1e-2)


def test_labels_that_shaped_the_features_neither_calibrate_nor_get_scored(own, tmp_path):
    taught = aet_ext.train(own[1], tmp_path / "taught", method="supervised", steps=2, settings=SMALL)
    run = aet_ext.train(own[1], tmp_path / "run", start_from=taught, frozen=True)
    tested = run._open.predictor(torch.device("cpu")).left_out()
    assert tested and not tested & set(taught._folder.split().labeled.values())
    assert len(run._folder.split().inherited()) == len(taught._folder.split().labeled)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--frozen --no-pretrained", "needs the features of --pretrained or of --from"),
        ("--frozen --pretrained --steps 5", "no setting of [training]"),
        ("--frozen --pretrained --method avt", "no setting of [model]"),
        ("--frozen --pretrained --backbone nin", "no pretrained weights"),
        ("--frozen --pretrained --set pretrained.weights=gone.pt", "gone.pt does not exist"),
    ],
)
def test_what_cannot_work_says_why(flags, said, own, tmp_path):
    assert said in aet("train", own[1], "--out", tmp_path / "run", *flags.split(), expect=2).err
    assert not (tmp_path / "run").exists()


def test_a_failed_download_says_what_to_do(own, tmp_path, monkeypatch):
    def no_route(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_pretrained", no_route)
    said = aet("train", own[1], "--out", tmp_path / "run", "--pretrained", "--frozen", expect=1).err
    assert "no route" in said and "pretrained.weights" in said and not (tmp_path / "run").exists()
