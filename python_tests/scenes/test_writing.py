import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from aet_ext import InputError
from aet_ext._support.devices import working_on
from aet_ext.export.mask_folder import Band, write_masks
from aet_ext.export.masks import palette
from aet_ext.images import open_scenes
from aet_ext.images.windows import Window
from python_tests.scenes.samples import GREY, UTM, geotiff, listed
from python_tests.support import finish, python

CLASSES = ("ground", "=cell", "Öl")
MASK = np.zeros((300, 280), np.uint8)
MASK[10:20, 30:50], MASK[90:290, 100:], MASK[0, 0], MASK[295:] = 1, 1, 2, 255


def bands_of(scene):
    """The image is its own mask."""
    for window in Window(0, 0, scene.height, scene.width).split(100, scene.width):
        classes = (scene.read(window)[0][0] * 255).round().astype(np.uint8)
        yield Band(classes, classes + 100, None)


def predict(images, out=None, bands=bands_of, **options):
    options = {"background": 0, "overwrite": False, "objects": False, "details": False} | options
    return write_masks(open_scenes(listed(images), GREY), bands, CLASSES, out=out, **options)


def saved(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(MASK).save(folder / name)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_colours_are_the_users_or_else_visible_and_distinct():
    assert palette(2) == [(0, 114, 178), (230, 159, 0)]
    assert palette(3, [(0, 0, 0), (0, 110, 180)]) == [(0, 0, 0), (0, 110, 180), (230, 159, 0)]
    assert palette(3, [(0, 0, 0), (1, 1, 1), (2, 2, 2)]) == palette(3)
    assert len(set(palette(255))) == 255 and min(map(max, palette(255))) > 90


def test_a_folder_gets_masks_tables_and_pictures(tmp_path):
    images, out = saved(tmp_path / "in", "day 1/b.png"), tmp_path / "out"
    tifffile.imwrite(images / "a.tif", MASK, imagej=True, resolution=(2, 4), metadata={"unit": "um"})
    result = predict([images / "a.tif", images / "day 1/b.png"], out, objects=True, details=True)
    pictures = {f"{kind}{stem}" for kind in ("", "confidence/") for stem in ("a.png", "day 1/b.png")}
    tables = {"classes.txt", "areas.csv", "objects.csv"}
    assert contents(out).keys() == {*pictures, *tables, "objects/a.tif", "objects/day 1/b.tif"}
    assert (out / "classes.txt").read_text("utf-8").splitlines() == list(CLASSES)

    with Image.open(out / "a.png") as image:
        assert image.mode == "P" and (np.asarray(image) == MASK).all()
        assert image.info["dpi"] == pytest.approx((2 * 25400, 4 * 25400))
    shown = cv2.imread(str(out / "a.png"), cv2.IMREAD_UNCHANGED)
    assert (shown[15, 40] == (0, 159, 230, 255)).all() and ((shown[..., 3] == 0) == (MASK == 255)).all()
    assert (cv2.imread(str(out / "confidence/a.png"), 0) == np.where(MASK == 255, 0, MASK + 100)).all()
    assert np.asarray(Image.open(out / "objects/a.tif"))[[0, 15, 100, 50], [0, 40, 200, 5]].tolist() == [
        1,
        2,
        3,
        0,
    ]
    assert open_scenes(listed(out / "objects/a.tif"), GREY)[0].pixel_size == (0.5, 0.25, "um")

    areas, objects = pd.read_csv(out / "areas.csv"), pd.read_csv(out / "objects.csv")
    assert areas["class"].tolist() == ["ground", "'=cell", "Öl"] * 2
    assert areas["pixels"].tolist() == [46_399, 36_200, 1] * 2
    assert areas["share"][2] == pytest.approx(1 / (295 * 280))
    assert areas["physical_area"][1] == 36_200 / 8 and areas["unit"][1] == "um^2"
    assert areas["physical_area"][3:].isna().all()
    assert objects.iloc[1, 2:10].tolist() == [2, 200, 39.5, 14.5, 30, 10, 20, 10]
    assert objects["on_border"].tolist() == [True, False, True] * 2
    for rows, table in ((result.areas, areas), (result.objects, objects)):
        same = table.columns.difference(["class", "unit"])
        pd.testing.assert_frame_equal(pd.DataFrame(rows)[same], table[same], atol=1e-4)

    in_memory = predict([MASK, MASK], objects=True, details=True)
    for kind in ("masks", "object_masks", "confidence"):
        np.testing.assert_array_equal(getattr(result, kind)[-1], getattr(in_memory, kind)[1], strict=True)


def test_an_empty_mask_gives_a_table_with_only_its_header(tmp_path):
    result = predict(np.stack([MASK[:17, :23] * 0, MASK[:17, :23] | 255]), tmp_path, objects=True)
    assert not result.objects and pd.read_csv(tmp_path / "objects.csv").columns[3] == "area"
    assert [row["share"] for row in result.areas] == [1, 0, 0, None, None, None]
    assert {"0.png", "1.png"} < contents(tmp_path).keys()


ONE = [1.0] + [0.0] * 19
POINTS = [GroundControlPoint(y, x, 15 + x / 1e4, 45 - y / 1e4) for y, x in ((0, 0), (0, 280), (300, 0))]
PLACES = {
    "utm": UTM,
    "degrees": {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-4, 1e-5, 15, 0, -1e-4, 45)},
    "rotated pole": {"crs": "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +R=6371000"},
    "no crs": {"crs": None},
    "gcps": {"crs": "EPSG:4326", "transform": None, "gcps": POINTS},
    "gcps with no crs": {"crs": rasterio.CRS(), "transform": None, "gcps": POINTS},
    "rpcs": {"crs": None, "transform": None, "rpcs": RPC(0, 1, 45, 1, ONE, ONE, 9, 9, 15, 1, ONE, ONE, 9, 9)},
}


@pytest.mark.parametrize("kind", PLACES)
def test_a_maps_mask_lies_in_the_same_place(tmp_path, kind):
    def place(path):
        with rasterio.open(path) as file:
            points = [(each.row, each.col, each.x, each.y) for each in file.gcps[0]]
            return file.crs, file.transform, points, file.gcps[1], file.rpcs

    path, out = geotiff(tmp_path / "a.tif", MASK[None], **PLACES[kind]), tmp_path / "out"
    assert (predict(path, out, objects=True).masks[0] == MASK).all()
    assert place(out / "a.tif") == place(out / "objects/a.tif") == place(path)
    assert (out / "a.tif.aux.xml").exists() == (kind == "rotated pole")
    with rasterio.open(out / "a.tif") as file:
        assert (file.read(1) == MASK).all() and file.nodata == 255 and file.block_shapes == [(256, 256)]
        assert file.colormap(1)[1] == (230, 159, 0, 255) and file.compression


def test_names_that_would_clash_are_made_distinct_or_refused(tmp_path):
    predict(saved(tmp_path / "in", "a.png", "A.bmp", "b.1.png"), tmp_path / "out")
    assert {"a.png.png", "A.bmp.png", "b.1.png"} < contents(tmp_path / "out").keys()
    for number, names in enumerate([("a.png", "confidence/a.png"), ("a.bmp", "a.png/b.png")]):
        with pytest.raises(InputError, match="would get the same name"):
            predict(saved(tmp_path / str(number), *names), tmp_path / "new", details=True)
    assert not (tmp_path / "new").exists()


def test_overwriting_replaces_only_what_a_prediction_wrote(tmp_path, caplog):
    images, out = saved(tmp_path / "in", "a.png", "b.png"), tmp_path / "out"
    predict(images, out, objects=True, details=True)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="add overwrite=True"):
        predict(images, out)
    predict(images / "a.png", out, overwrite=True)
    kept = {"b.png", "objects/b.tif", "confidence/b.png", "notes.txt"}
    assert contents(out).keys() == {"a.png", "areas.csv", "classes.txt", *kept}
    assert "keeps 3 files of an earlier prediction" in caplog.text

    masks = saved(tmp_path / "masks", "a.png")
    shutil.copy(out / "areas.csv", masks)
    saved(out, "b.png")  # Corrected by hand.
    before = contents(tmp_path)
    for given, folder, cause in [
        (images, images, "holds images that were given"),
        (out / "a.png", out, "holds images that were given"),
        (images, masks, "no earlier prediction wrote it"),
        (images, out, "holds b.png, which was changed"),
        (images, out / "notes.txt", "is not a folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            predict(given, folder, overwrite=True)
    assert contents(tmp_path) == before


def test_a_stop_leaves_whole_masks_and_no_tables_and_can_be_overwritten(tmp_path):
    def stopping(scene):
        yield from bands_of(scene) if scene.name == "a.png" else [next(bands_of(scene))]
        if scene.name != "a.png":
            raise KeyboardInterrupt

    images, out = saved(tmp_path / "in", "a.png"), tmp_path / "out"
    geotiff(images / "b.tif", MASK[None])
    with pytest.raises(KeyboardInterrupt):
        predict(images, out, stopping, details=True)
    assert contents(out).keys() == {"a.png", "confidence/a.png"}
    (out / "b.tif.999999999.partial").touch()
    predict(images, out, overwrite=True)
    assert contents(out).keys() == {"a.png", "b.tif", "areas.csv", "classes.txt"}


@pytest.mark.slow
def test_two_processes_write_what_one_does(tmp_path):
    images = saved(tmp_path / "in", "a.png", "b.png", "c.png")
    predict(images, tmp_path / "one", objects=True)
    finish(python(__file__, tmp_path, processes=2))
    assert contents(tmp_path / "two") == contents(tmp_path / "one")
    assert len(list((tmp_path / "two").glob(".*"))) == 2


if __name__ == "__main__":
    root = Path(sys.argv[1])
    with working_on("cpu"):
        assert len(predict(root / "in", root / "two", objects=True).objects) == 9
        assert (np.stack(predict(root / "in").masks) == MASK).all()
