import csv
import json
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import aet_ext
from aet_ext.models import Residual
from aet_ext.predictor import Predictor
from python_tests.support import aet, finish, hub_file, python, train

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(classifier_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    aet("export", classifier_run, "--format", "onnx", "--out", path)
    return path


def answers(path, images):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": np.ascontiguousarray(images)}), strict=True))


def test_it_is_one_valid_file_of_standard_operators(exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    assert list(exported.parent.iterdir()) == [exported]
    assert b".py" not in exported.read_bytes()


def test_it_answers_as_predict_and_embed_do(exported, classifier_run, data, tmp_path, pixels):
    aet("embed", classifier_run, data, "--out", tmp_path / "f.npz")
    aet("predict", classifier_run, data, "--out", tmp_path / "p.csv")
    saved = np.load(tmp_path / "f.npz")
    got = answers(exported, pixels(data, saved["paths"]))
    np.testing.assert_allclose(got["features"], saved["features"], atol=1e-4)
    classes = json.loads(
        onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map["classes"]
    )
    labels = [row["label"] for row in csv.DictReader((tmp_path / "p.csv").read_text().splitlines())]
    assert [classes[number] for number in got["probabilities"].argmax(1)] == labels


def test_a_model_that_turns_its_images_does_so_in_onnx_too(data, tmp_path, pixels):
    run, path = tmp_path / "run", tmp_path / "model.onnx"
    train(data, run, "--method", "contrastive-aet", "--set", "model.upright=false")
    aet("export", run, "--format", "onnx", "--out", path)
    aet("embed", run, data, "--out", tmp_path / "f.npz")
    saved = np.load(tmp_path / "f.npz")
    got = answers(path, pixels(data, saved["paths"]))
    np.testing.assert_allclose(got["features"], saved["features"], atol=1e-4)


def test_any_batch_and_size_agree_with_predict(exported, classifier_run):
    run, rng = aet_ext.Run(classifier_run), np.random.default_rng(0)
    # 40x57 scales to 28.5 wide, a tie in rounding.
    for height, width in [(20, 28), (40, 57), (20, 31), (5, 5), *rng.integers(5, 150, (20, 2))]:
        images = rng.integers(256, size=(rng.integers(1, 8), 3, height, width), dtype=np.uint8)
        expected = run.predict([Image.fromarray(each.transpose(1, 2, 0)) for each in images]).probabilities
        np.testing.assert_allclose(answers(exported, images)["probabilities"], expected, atol=1e-4)


def test_a_larger_file_is_fitted_as_the_commands_fit_it(exported, classifier_run, data, tmp_path, pixels):
    Image.open(data / "test" / "down" / "down000.png").resize((140, 60)).save(tmp_path / "large.png")
    aet("embed", classifier_run, tmp_path / "large.png", "--out", tmp_path / "f.npz")
    expected = np.load(tmp_path / "f.npz")["features"]
    got = answers(exported, pixels(tmp_path, ["large.png"]))["features"]
    np.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_grey_run_with_a_crop_and_no_classifier_gives_features(data, tmp_path):
    train(data, tmp_path / "run", "--set", "images.channels=1", "--set", "preprocessing.crop=[16,16]")
    aet("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "m.onnx", "--pool", 1)
    images = torch.randint(256, (5, 1, 20, 28), dtype=torch.uint8)
    got = answers(tmp_path / "m.onnx", images)
    assert list(got) == ["features"]
    with torch.no_grad():
        expected = aet_ext.load(tmp_path / "run").encode(images).mean((2, 3))
    np.testing.assert_allclose(got["features"], expected, atol=1e-4)


def test_a_graph_that_disagrees_with_torch_is_not_written(unlabelled_run, tmp_path, monkeypatch):
    from aet_ext.export import onnx_reading

    monkeypatch.setattr(
        onnx_reading, "_FIT", onnx_reading._FIT.replace("Div (margin, two)", "Sub (margin, margin)")
    )
    result = aet("export", unlabelled_run, "--format", "onnx", "--out", tmp_path / "m.onnx", expect=1)
    assert "differ from torch's" in result.err and not list(tmp_path.iterdir())


def test_what_is_printed_is_the_distance_from_predict(classifier_run, tmp_path, monkeypatch):
    exact = Predictor.answers
    monkeypatch.setattr(
        Predictor, "answers", lambda *given, **how: (each + 0.02 for each in exact(*given, **how))
    )
    said = aet("export", classifier_run, "--format", "onnx", "--out", tmp_path / "m.onnx").out
    assert "agrees with predict to 2e-02" in said


def test_a_head_on_dinov2_answers_as_predict_on_any_size(data, tmp_path):
    hub_file("vit_small_patch14_dinov2.lvd142m")
    settings = {"pretrained.size": [28, 42], "pretrained.bfloat16": False}
    run = aet_ext.train(data, tmp_path / "run", frozen=True, settings=settings)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "m.onnx"))
    for size in [(97, 64), (64, 131), (9, 11), (30, 200), (640, 480)]:
        image = Image.open(data / "test" / "down" / "down000.png").resize(size)
        (got,) = session.run(["probabilities"], {"images": np.asarray(image).transpose(2, 0, 1)[None]})
        np.testing.assert_allclose(got, run.predict([image]).probabilities, atol=1e-4)


def test_a_missing_extra_is_named(unlabelled_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    result = aet("export", unlabelled_run, "--format", "onnx", "--out", tmp_path / "m.onnx", expect=2)
    assert "the onnx extra" in result.err


@pytest.mark.parametrize(
    ("name", "read"), [("w.pt", torch.load), ("w.safetensors", safetensors.torch.load_file)]
)
def test_a_state_dict_loads_strictly_into_its_backbone(classifier_run, tmp_path, name, read):
    result = aet("export", classifier_run, "--format", "state-dict", "--out", tmp_path / name)
    backbone, model = Residual(width=4).eval(), aet_ext.load(classifier_run)
    backbone.load_state_dict(read(tmp_path / name))
    images = torch.rand(2, 3, 20, 28)
    torch.testing.assert_close(backbone(model.preprocessing.prepare(images)), model.encode(images))
    assert str(model.preprocessing.mean) in result.out


@pytest.mark.slow
def test_onnxruntime_starts_with_its_telemetry_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    check = """
import os, sys
def watch(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.addaudithook(watch)
import aet_ext.export.onnx_model
"""
    assert finish(python("-c", check)).out.split() == ["1"]
