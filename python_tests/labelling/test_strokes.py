"""Strokes, and the masks that training reads them from."""

import io
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from aet_ext import InputError
from aet_ext.inputs.inputs import Given
from aet_ext.inputs.masks import find_masks
from aet_ext.labelling.strokes import Painting


def as_training_reads(data, out):
    train = find_masks(Given(data, masks=out / "masks")).train
    marks = train.annotations
    return marks.legend.classes, {train.names[row]: marks.mask(row).read() for row in marks.rows.tolist()}


def stroke(user, image, label, *points, radius=3):
    return user.change("stroke", image=image, label=label, radius=radius, points=points)


def tile(user, layer, row=0, level=0, y=0, x=0, more=""):
    query = f"layer={layer}&row={row}&level={level}&y={y}&x={x}{more}"
    return np.array(Image.open(io.BytesIO(user.fetch(f"show/tile?{query}"))))


@pytest.mark.parametrize("seed", range(4))
def test_a_stroke_covers_what_shapely_finds_near_its_line(seed):
    rng = np.random.default_rng(seed)
    points, radius = np.r_[[[505, 515]], rng.uniform(-50, 650, (seed, 2))], rng.uniform(3, 40)
    painted = Painting(530, 600).stroked(points.tolist(), radius, 2).read()
    y, x = np.mgrid[:530:3, :600:3]
    near = shapely.distance(shapely.points(x, y), shapely.LineString([points[0], *points])) <= radius
    assert near.any()
    assert np.array_equal(painted[::3, ::3], np.where(near, 2, 255))


def test_training_reads_the_strokes_exactly_even_with_one_class_in_a_file(serve, scenes, tmp_path):
    (scenes / "deep").mkdir()
    (scenes / "3.png").rename(scenes / "deep/0.png")
    with serve(scenes, paint=True, classes=("ground", "unused", "größe <b>")) as user:
        stroke(user, "0.png", "ground", (10, 10), (50, 10))
        stroke(user, "deep/0.png", "größe <b>", (20, 30))
        stroke(user, "0.png", None, (30, 10))
        stroke(user, "1.png", "ground", (5, 5))
        stroke(user, "1.png", None, (5, 5))
        shown = {"0.png": tile(user, "marks"), "deep/0.png": tile(user, "marks", 3)}
        amounts = user.amounts()
    classes, masks = as_training_reads(scenes, tmp_path / "out")
    assert classes == ("ground", "unused", "größe <b>")
    np.testing.assert_equal(masks, shown)
    assert masks["0.png"][10, [10, 30, 50, 60]].tolist() == [0, 255, 0, 255]
    assert (masks["deep/0.png"] == 2).sum() == amounts["größe <b>"] == 29
    with serve(scenes, paint=True) as user:
        assert user.amounts() == amounts


def test_undoing_a_stroke_keeps_what_was_painted_since(serve, scenes):
    with serve(scenes, paint=True, classes=("a", "b", "c")) as user:
        stroke(user, "0.png", "a", (10, 10), (30, 10))
        second = stroke(user, "0.png", "b", (20, 10), (60, 10))
        stroke(user, "0.png", "c", (60, 10))
        user.change("undo", stroke=second)
        assert tile(user, "marks")[10, [10, 25, 45, 60]].tolist() == [0, 0, 255, 2]
        assert "eraser" in user.refused("undo", stroke="from before a restart")


def test_a_merge_that_dies_halfway_leaves_names_and_numbers_together(serve, scenes, tmp_path, monkeypatch):
    with serve(scenes, paint=True, classes=("a", "b", "c")) as user:
        for number, name in enumerate("abc"):
            stroke(user, f"{number}.png", name, (10, 10))
        assert "has marks" in user.refused("merge", name="a", into=None)
        assert "one name" in user.refused("rename", name="a", to="1: a")
        rename = Path.rename
        monkeypatch.setattr(
            Path, "rename", lambda old, new: rename(old, new if new.name != "masks" else old / "x")
        )
        user.refused("merge", 503, name="a", into="c")
        monkeypatch.undo()
    with serve(scenes, paint=True):
        classes, masks = as_training_reads(scenes, tmp_path / "out")
    assert [classes[mask[10, 10]] for mask in masks.values()] == ["a", "b", "c"]


def test_masks_are_taken_in_once_and_never_changed(serve, scenes, tmp_path):
    theirs = scenes.parent / "masks"
    before, truth = (theirs / "0_mask.png").read_bytes(), np.array(Image.open(theirs / "0_mask.png"))
    with serve(scenes, paint=True, masks=theirs) as user:
        assert np.array_equal(tile(user, "marks"), truth)
        stroke(user, "0.png", None, (48, 48), radius=200)
    with serve(scenes, paint=True, masks=theirs) as user:
        assert list(user.amounts()) == ["background", "disc", "square"]
    assert list(as_training_reads(scenes, tmp_path / "out")[1]) == ["1.png", "2.png", "3.png"]
    assert (theirs / "0_mask.png").read_bytes() == before


def test_images_that_cannot_have_a_mask_say_why(serve, scenes):
    Image.open(scenes / "0.png").save(scenes / "0.jpg")
    (scenes / "1.png").write_bytes((scenes / "1.png").read_bytes()[:200])
    with serve(scenes, paint=True, classes=("a",)) as user:
        assert "share a mask" in user.ask("ask/image", {"name": "0.png"})["bad"]
        assert "1.png" in user.ask("ask/image", {"name": "1.png"})["bad"]
        assert user.ask("ask/next", {"row": 1, "offered": []}) == {"row": 3}
        stroke(user, "2.png", "a", (5, 5))
    (scenes / "2.png").unlink()
    with pytest.raises(InputError, match=r"2\.png has no image"), serve(scenes, paint=True):
        pass


@pytest.mark.slow
def test_a_large_deep_scene_is_shown_by_tiles_and_its_mask_is_a_tiff(serve, tmp_path):
    (data := tmp_path / "scene").mkdir()
    ramp = np.broadcast_to(np.arange(2300, dtype=np.uint16), (2100, 2300))
    tifffile.imwrite(
        data / "a.tif",
        np.stack([ramp, ramp[:, ::-1], ramp, ramp, ramp], 2),
        planarconfig="contig",
        photometric="minisblack",
    )
    with serve(data, paint=True, classes=("a", "b")) as user:
        assert user.ask("ask/image", {}).items() >= {"bands": 5, "deep": True, "top": 3}.items()
        whole = tile(user, "image", level=3, more="&bands=1,0,0")
        assert whole.shape == (263, 288, 3)
        assert whole[100, 0, 0] > 240 > 15 > whole[100, 0, 1]
        plain, stretched = (tile(user, "image", more=f"&contrast={each}")[0, 200] for each in (0, 1))
        assert plain > 15 and stretched == 0
        stroke(user, "a.tif", "a", (500, 500), (2299, 2099))
        stroke(user, "a.tif", "b", (2000, 100), radius=20)
        assert tile(user, "marks", level=3)[12, 250] == 1
        painted = user.desk.store.paintings[0].read()
    assert np.array_equal(tifffile.imread(tmp_path / "out/masks/a.tif"), painted)
    assert np.array_equal(as_training_reads(data, tmp_path / "out")[1]["a.tif"], painted)
    with serve(data, paint=True) as user:
        assert np.array_equal(user.desk.store.paintings[0].read(), painted)
