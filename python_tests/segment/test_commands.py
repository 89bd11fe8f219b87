"""Every command, on a run of masks."""

import csv
import json
import shutil

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score, jaccard_score

import aet_ext
from aet_ext.inputs.inputs import Given
from aet_ext.inputs.masks import find_masks
from python_tests.segment.scenery import NAMES, folders, mean_iou, scene, train
from python_tests.support import aet, class_folder, hub_file


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def truths(masks):
    return [np.asarray(Image.open(path)) for path in sorted(masks.glob("*.png"))]


@pytest.mark.slow
def test_with_no_flags_on_a_small_folder(painted, unseen, tmp_path):
    hub_file("vit_small_patch14_dinov2.lvd142m")
    said = aet("train", painted[0], "--masks", painted[1], "--out", tmp_path / "run", "--steps", 20)
    assert "3 of 6 images have masks: 0.png with 0_mask.png" in said.err
    assert "estimated mean IoU" in said.out
    assert (
        aet("evaluate", tmp_path / "run", unseen[0], "--masks", unseen[1], "--json").json()["mean_iou"] > 0.85
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "quick"])
def test_scores_are_scikit_learn_s_of_the_predicted_masks(kind, unseen, request):
    run = request.getfixturevalue(kind)
    scores = run.evaluate(unseen[0], masks=unseen[1])
    found, true = (
        np.concatenate(each, None) for each in (list(run.predict(unseen[0]).masks), truths(unseen[1]))
    )
    assert list(scores["iou"]) == list(NAMES) == list(run.classes)
    assert list(scores["iou"].values()) == pytest.approx(jaccard_score(true, found, average=None))
    assert list(scores["dice"].values()) == pytest.approx(f1_score(true, found, average=None))
    assert scores["pixel_accuracy"] == pytest.approx(accuracy_score(true, found))
    assert 0.8 < scores["interval"][0] <= scores["mean_iou"] <= scores["interval"][1] <= 1


@pytest.mark.slow
def test_predict_writes_masks_areas_and_objects(network, unseen, tmp_path):
    printed = aet(
        "predict", network.path, unseen[0], "--out", tmp_path / "out", "--objects", "--details", "--json"
    ).json()
    mask = Image.open(tmp_path / "out/0.png")
    assert (mask.mode, mask.size) == ("P", (110, 70))
    areas = [
        (row["class"], int(row["pixels"]))
        for row in rows(tmp_path / "out/areas.csv")
        if row["path"] == "0.png"
    ]
    assert areas == list(zip(NAMES, np.bincount(np.ravel(mask)), strict=True))
    objects = [row["class"] for row in rows(tmp_path / "out/objects.csv")]
    assert printed["objects"] == {name: objects.count(name) for name in NAMES[1:]}
    assert 8 <= printed["objects"]["disc"] <= 13
    assert (tmp_path / "out/confidence/0.png").exists()
    # What it wrote reads back as masks.
    assert network.evaluate(unseen[0], masks=tmp_path / "out")["mean_iou"] == 1


@pytest.mark.slow
def test_no_score_comes_from_a_learned_mask(network, painted, tmp_path):
    assert "has learned every mask" in aet("evaluate", network.path, painted[0], expect=2).err
    images, masks = folders(tmp_path, 5, 5)
    Image.open(images / "0.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(images / "4.png")
    (images / "1.png").rename(images / "moved.png")
    (masks / "1_mask.png").rename(masks / "moved.png")
    scores = network.evaluate(images, masks=masks)
    assert (scores["test_images"], scores["left_out"]) == (1, {"learned": 3, "near_copies": 1})


@pytest.mark.slow
def test_its_own_estimate_needs_no_images(painted, tmp_path):
    images, masks = folders(tmp_path)
    run = train(images, masks, tmp_path / "run", frozen=True)
    shutil.rmtree(images)
    assert "held-out regions of 3 painted images" in aet("evaluate", run.path).out
    assert "is gone" in run.report().read_text()


@pytest.mark.slow
def test_a_test_split_is_scored_and_never_learned(tmp_path):
    folders(tmp_path / "data/train")
    folders(tmp_path / "data/test", 3, 3, first_seed=50)
    run = train(tmp_path / "data", tmp_path / "data", tmp_path / "run", frozen=True, classes=NAMES)
    assert len(run._open.folder.split().labeled) == 3
    assert run.evaluate(tmp_path / "data")["split"] == "3 test images"


@pytest.mark.slow
def test_arrays_in_memory(tmp_path):
    images, masks = zip(
        *(scene(seed, size) for seed, size in enumerate([(96, 96), (80, 120), (17, 23)])), strict=True
    )
    run = train(list(images), [masks[0], masks[1], None], tmp_path / "run", frozen=True)
    found = run.predict(list(images)).masks
    assert [each.shape for each in found] == [(96, 96), (80, 120), (17, 23)]
    assert mean_iou(found[:2], masks[:2]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "quick"])
def test_the_loaded_model_answers_as_predict_does(kind, request):
    run, image = request.getfixturevalue(kind), scene(7, (70, 45))[0]
    shares = aet_ext.load(run).predict(torch.tensor(image).permute(2, 0, 1)[None])
    assert shares.shape == (1, 3, 70, 45)
    assert (shares[0].argmax(0).numpy() == run.predict([image]).masks[0]).mean() > 0.999


@pytest.mark.slow
def test_suggest_names_the_unpainted_images_that_are_unlike_the_painted(network, tmp_path):
    images, masks = folders(tmp_path, 8)
    for number in (5, 6):
        Image.fromarray(scene(number)[0][..., ::-1] // 2 + 60).save(images / f"{number}.png")
    aet("suggest", network.path, images, "--masks", masks, "--out", tmp_path / "next.csv")
    found = rows(tmp_path / "next.csv")
    assert found[0]["path"] in ("5.png", "6.png")
    assert sorted(row["path"] for row in found) == [f"{number}.png" for number in range(3, 8)]
    assert all(row["doubted"] in NAMES and 0 <= int(row["x"]) < 96 for row in found)


@pytest.mark.slow
def test_audit_finds_swapped_classes_a_copy_and_an_outlier(network, tmp_path):
    images, masks = folders(tmp_path, 12, 6)
    Image.fromarray(np.uint8([0, 2, 1])[scene(2)[1]]).save(masks / "2_mask.png")
    Image.open(images / "7.png").rotate(90).save(images / "8.png")
    Image.new("RGB", (96, 96), "white").save(images / "9.png")
    found = [(each.finding, each.path) for each in network.audit(images, masks=masks)]
    assert found == [("label", "2.png"), ("duplicate", "8.png"), ("outlier", "9.png")]


@pytest.mark.slow
def test_embed(quick, unseen, tmp_path):
    found = quick.embed(unseen[0], out=tmp_path / "features.npz")
    assert found.features.shape == (4, 128) and list(found.paths) == [f"{number}.png" for number in range(4)]


@pytest.mark.slow
def test_the_report_shows_overlays_and_keeps_names_as_text(unseen, painted, tmp_path):
    run = train(*painted, tmp_path / "run", frozen=True, classes=["background", "<b>disc", "square"])
    own = run.report().read_text()
    assert "Painted images" in own and "least sure" in own and "held-out regions" in own
    assert "&lt;b&gt;disc" in own and "<b>disc" not in own
    images, masks = (
        shutil.copytree(unseen[0], tmp_path / "i/images"),
        shutil.copytree(unseen[1], tmp_path / "i/masks"),
    )
    Image.fromarray(np.uint8([0, 2, 1])[scene(102, (70, 110))[1]]).save(masks / "2_mask.png")
    worst = run.report(images, masks=masks).read_text().partition("The worst images")[2]
    assert worst.partition("<figcaption>")[2].startswith("2.png")


@pytest.mark.slow
def test_a_student_learns_its_teacher_s_masks_and_exports_for_any_size(quick, painted, unseen, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    assert (
        "--teacher"
        in aet("export", quick.path, "--format", "onnx", "--out", tmp_path / "m.onnx", expect=2).err
    )
    student = train(painted[0], None, tmp_path / "student", teacher=quick, steps=150)
    assert student.evaluate(unseen[0], masks=unseen[1])["mean_iou"] > 0.8
    with pytest.raises(aet_ext.InputError, match="learned every mask"):
        student.evaluate(painted[0], masks=painted[1])
    session = runtime.InferenceSession(student.export(tmp_path / "m.onnx"))
    for size in ((17, 23), (150, 333)):
        image = scene(3, size)[0]
        mask, shares = session.run(None, {"images": image.transpose(2, 0, 1)[None]})
        assert shares.shape == (1, 3, *size)
        assert (mask[0] == student.predict([image]).masks[0]).mean() > 0.999


@pytest.mark.slow
def test_deep_shrunk_images_with_their_own_contrast_export_too(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    images, masks = zip(*(scene(seed, (100, 130)) for seed in range(3)), strict=True)
    images = [image.astype(np.uint16) * 9 for image in images]
    settings = {"segment.shrink": 2, "segment.own_contrast": True}
    run = train(
        images,
        [masks[0] * 2, masks[1] * 2, None],
        tmp_path / "run",
        frozen=True,
        settings=settings,
        channels=[3, 1],
    )
    session = runtime.InferenceSession(run.export(tmp_path / "m.onnx"))
    mask = session.run(["mask"], {"images": np.float32(images[2].transpose(2, 0, 1)[None])})[0][0]
    assert (mask == run.predict(images[2:]).masks[0]).mean() > 0.999
    assert set(np.unique(mask)) == {0, 2, 4}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method", "avt"], "--method does not apply"),
        (["--backbone", "nin"], "--backbone does not apply"),
        (["--labels-per-class", 2], "--labels-per-class does not apply"),
        (["--frozen", "--steps", 3], r"no setting of [training]"),
        (["--size", 50], "a multiple of 16"),
        (["--set", "segment.widht=3"], "width"),
        (["--set", "training.accumulate=3", "--set", "training.batch_size=8"], "shared equally"),
    ],
)
def test_what_does_not_apply_is_refused_and_leaves_no_run(painted, tmp_path, flags, words):
    arguments = (painted[0], "--masks", painted[1], "--out", tmp_path / "run", "--no-pretrained")
    assert words in aet("train", *arguments, *flags, expect=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_tasks_flags_are_not_mixed_up(network, painted, tmp_path):
    cells = class_folder(tmp_path / "cells", 3)
    assert "--masks" in aet("train", cells, "--out", tmp_path / "a", "--classes", "a,b", expect=2).err
    assert "is for a classifier" in aet("predict", network.path, cells, "--unknown", 0.1, expect=2).err
    assert (
        "expected a folder" in aet("predict", network.path, cells, "--out", tmp_path / "p.csv", expect=2).err
    )
    teaching = ("--teacher", network.path, "--set", "task=classify")
    assert "trained to segment" in aet("train", cells, "--out", tmp_path / "b", *teaching, expect=2).err


def test_one_class_is_too_few(tmp_path):
    with pytest.raises(aet_ext.InputError, match="at least two classes"):
        train([scene(0)[0]], [np.zeros((96, 96), np.uint8)], tmp_path / "run", classes=NAMES)


@pytest.mark.slow
def test_one_georeferenced_scene_is_scored_on_other_places_and_mapped_in_place(tmp_path):
    def save(name, planes, left=500_000, side=1.0):
        place = {"crs": "EPSG:32640", "transform": rasterio.Affine(side, 0, left, 0, -side, 2_000_000)}
        with rasterio.open(
            tmp_path / name, "w", "GTiff", 600, 96, len(planes), dtype="uint8", **place
        ) as file:
            file.write(planes)
        return tmp_path / name

    image, mask = scene(0, (96, 600), 40)
    path, columns = save("scene.tif", image.transpose(2, 0, 1)), np.arange(600)
    left, both = save("left.tif", np.where(columns < 100, mask, 255)[None]), save("both.tif", mask[None])
    with pytest.raises(aet_ext.InputError, match=r"30\.0 pixels off"):
        train(path, save("off.tif", mask[None], 500_030), tmp_path / "run", frozen=True)
    run = train(path, left, tmp_path / "run", frozen=True)
    assert run.evaluate(path, masks=both)["test_pixels"] == 96 * (600 - 224)
    assert [each.place[0] > 224 for each in run.suggest(path)] == [True, True]
    assert (
        "10 times as wide"
        in aet("predict", run.path, save("coarse.tif", image.transpose(2, 0, 1), side=10)).err
    )
    run.predict(path, out=tmp_path / "map")
    with rasterio.open(tmp_path / "map/scene.tif") as ours, rasterio.open(path) as theirs:
        assert (ours.crs, ours.transform) == (theirs.crs, theirs.transform)


@pytest.mark.slow
def test_predicted_masks_among_the_images_are_not_images(network, tmp_path):
    images, _ = folders(tmp_path)
    network.predict(images, out=images / "found")
    assert sorted(each.path for each in network.suggest(images)) == ["3.png", "4.png", "5.png"]


@pytest.mark.slow
def test_a_few_marks_train_no_network_and_claim_no_score(tmp_path):
    image, mask = scene(0)[0], np.full((96, 96), 255, np.uint8)
    mask[0, :3], mask[1, :3] = 0, 1
    run = train([image], [mask], tmp_path / "run", classes=["a", "b"])
    assert run.finished and not run.metrics
    assert "accuracy is unknown" in aet("evaluate", run.path, expect=2).err


def test_a_coco_file_s_images_are_not_background_before_they_are_painted(tmp_path):
    images, _ = folders(tmp_path)
    shape = {"image_id": 0, "category_id": 1, "segmentation": [[9, 9, 40, 9, 40, 40]]}
    listed = [{"id": number, "file_name": f"{number}.png"} for number in range(6)]
    content = {"images": listed, "annotations": [shape], "categories": [{"id": 1, "name": "disc"}]}
    (tmp_path / "coco.json").write_text(json.dumps(content))
    assert find_masks(Given(images, masks=tmp_path / "coco.json")).train.annotations.rows.tolist() == [0]
