"""Deep images, bands, wide frames and tables' columns, from training to each way of using the run."""

import numpy as np
import pytest
import torch
from PIL import Image

import aet_ext
from aet_ext.features.own import POOL, pooled
from python_tests.inputs.samples import write_tiffs
from python_tests.support import SMALL, aet, at_step, class_folder, train


def write_classes(root, images, no_data=None):
    """The first half is one class, the second another."""
    for name, half in zip(("first", "second"), np.split(images, 2), strict=True):
        write_tiffs(root / name, half, no_data)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1, 13], ids=["brightness", "the ninth band"])
def test_classes_that_differ_in_one_channel_s_level_are_told_apart(tmp_path, channels):
    images = np.random.default_rng(0).integers(1000, 2000, (100, channels, 16, 16), np.uint16)
    images[50:, min(8, channels - 1)] += 600
    images[:, :, 3, 3] = 65535
    data = write_classes(tmp_path / "data", images)
    settings = SMALL | {"backbone.width": 8, "training.labeled_batch_size": 16}
    run = aet_ext.train(data, tmp_path / "run", labels_per_class=20, steps=80, settings=settings)
    assert run.settings["model"]["color_strength"] == run.settings["model"]["gray_share"] == 0
    assert run.evaluate(data)["accuracy"] >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "no_data"), [("uint16", 0), ("float32", -9999), ("uint8", None)])
def test_every_way_of_using_a_run_sees_what_training_saw(tmp_path, dtype, no_data):
    generator = np.random.default_rng(0)
    gains = 1 if dtype == "uint8" else np.arange(1, 14)[:, None, None]
    images = (generator.integers(50, 250, (8, 13, 32, 32)) * gains).astype(dtype)
    if no_data is not None:
        images[:, :, :6, :6], images[:, :, 20, 20] = no_data, 60_000
    data, out = write_classes(tmp_path / "data", images, no_data), tmp_path / "run"
    assert "channels 9, 3, 2 of 13" in train(data, out, "--channels", "9,3,2", "--size", 16).err
    run, model = aet_ext.Run(out), aet_ext.load(out)
    expected = run.embed(data).features
    # The files of an 8-bit run are rounded after resizing.
    tolerance = abs(expected).max() * (0.03 if dtype == "uint8" else 1e-3)
    assert np.array_equal(run.embed(images).features, expected)
    with torch.no_grad():
        assert abs(pooled(model.encode(torch.from_numpy(images)), POOL).numpy() - expected).max() < tolerance
    with pytest.raises(ValueError, match="expected N x 13 x H x W"):
        model.encode(torch.from_numpy(images[:, :3]))
    if dtype == "uint16":
        with pytest.raises(ValueError, match="got values from 0 to 1"):
            model.encode(torch.rand(1, 13, 16, 16))
        assert "pictures show the channels 9, 3 and 2" in run.report().read_text()
    session = pytest.importorskip("onnxruntime").InferenceSession(run.export(tmp_path / "model.onnx"))
    assert abs(session.run(None, {"images": images})[0] - expected).max() < tolerance


def test_a_later_run_keeps_its_parent_s_range_only_for_deep_images(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (8, 1, 16, 16), np.uint16)
    options = {"steps": 1, "settings": SMALL}
    parent = aet_ext.train(images * 16, tmp_path / "parent", **options)
    dimmer = aet_ext.train(images * 8, tmp_path / "dimmer", start_from=parent, **options)
    plain = aet_ext.train(images.astype(np.uint8), tmp_path / "plain", start_from=parent, **options)
    assert [list(run.settings["images"]["high"]) for run in (parent, dimmer, plain)] == [[4080], [4080], []]


def test_a_channel_that_the_images_lack_is_named(tmp_path):
    data = class_folder(tmp_path / "data", 2)
    assert "--channels names 4, but" in train(data, tmp_path / "run", "--channels", "4,3", expect=2).err


def test_frames_of_one_shape_are_kept_whole_and_mixed_ones_are_padded_or_cut_with_a_word(tmp_path):
    data = class_folder(tmp_path / "data", 2, size=(90, 160))
    said = train(data, tmp_path / "whole", steps=1).err
    assert "3x48x85 images" in said and "of their area" not in said
    for path in list(data.glob("*/*000.png")):
        Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path)
    assert "of their area" not in train(data, tmp_path / "padded", steps=1).err
    said = train(data, tmp_path / "cut", "--set", "images.whole=false", steps=1).err
    assert "of their area to the central crop" in said


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_table_s_columns_are_stored_for_resuming_and_scoring(tmp_path, monkeypatch, as_frame):
    data, table = class_folder(tmp_path / "data", 6), tmp_path / "table.csv"
    rows = [
        f"{path.name},{path.parent.name.upper()},{path.stem[-1]},"
        f"{'test' if path.stem[-1] > '3' else 'train'}\n"
        for path in data.glob("*/*.png")
    ]
    table.write_text("".join(["foto,kind,who,side\n", *rows]))
    columns = {"path_column": "foto", "label_column": 2, "group_column": "who", "split_column": "side"}
    labels = pytest.importorskip("pandas").read_csv(table) if as_frame else table
    with monkeypatch.context() as patch:
        at_step(patch, 1, lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            aet_ext.train(data, tmp_path / "run", labels=labels, steps=3, settings=SMALL, **columns)
    run = aet_ext.resume(tmp_path / "run")
    assert run.classes == ("ACROSS", "CHECKED", "DOWN")
    for given in ([], ["--labels", table]):
        scores = aet("evaluate", run.path, data, *given, "--json").json()
        assert (scores["split"], scores["test_images"]) == ("its test split", 6)


def test_no_labels_makes_a_run_without_classes(tmp_path):
    data = class_folder(tmp_path / "data", 3)
    assert "classes: across (3), checked (3), down (3)" in train(data, tmp_path / "with", steps=1).err
    assert "9 images, no labels" in train(data, tmp_path / "run", "--no-labels", steps=1).err
    assert aet_ext.Run(tmp_path / "run").classes == ()
