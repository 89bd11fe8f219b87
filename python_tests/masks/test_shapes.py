import base64
import io
import json
import shutil

import cv2
import numpy as np
import pytest
import rasterio
import roifile
import shapely
from PIL import Image, ImageDraw
from pycocotools import mask as coco
from rasterio import warp

from aet_ext.images.windows import Window
from aet_ext.inputs.masks import drawn
from python_tests.masks.samples import SHAPE, blobs, marks_of, photo, refusal, save

SQUARE, HOLE = [(10, 10), (50, 10), (50, 40), (10, 40)], [(20, 20), (30, 20), (30, 30), (20, 30)]
FRAME = np.zeros(SHAPE, np.uint8)
FRAME[10:40, 10:50], FRAME[20:30, 20:30] = 1, 0
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def root(tmp_path):
    for name in ("a", "b"):
        save(tmp_path / f"{name}.png", photo(blobs()))
    return tmp_path


def star(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 9, endpoint=False)
    return ((48, 36) + rng.uniform(8, 34, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]).round(2)


def read(root, name, content, **options):
    (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return marks_of(root, root, **options)


def labelme(*shapes, size=SHAPE):
    keys = ("label", "shape_type", "points", "group_id", "mask")
    entries = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return {"shapes": entries, "imagePath": "..\\a.png", "imageHeight": size[0], "imageWidth": size[1]}


def feature(geometry, name=None, **properties):
    properties = properties or {"objectType": "annotation", "classification": name and {"name": name}}
    return {"type": "Feature", "geometry": shapely.geometry.mapping(geometry), "properties": properties}


@pytest.mark.parametrize("seed", range(4))
def test_labelme_is_drawn_as_pillow_draws(root, seed):
    Image.fromarray(np.eye(5, dtype=bool)).save(patch := io.BytesIO(), "PNG")
    marks = read(
        root,
        "a.json",
        labelme(
            ("leaf", "polygon", star(seed).tolist(), 7),
            ("bud", "circle", [(40.5, 30), (43.5, 34)]),
            ("leaf", "rectangle", [(95, 9), (88, 2)], 7),
            ("__ignore__", "rectangle", [(0, 0), (3, 3)]),
            ("bud", "mask", [(2, 60), (6, 64)], None, base64.b64encode(patch.getvalue()).decode()),
        ),
    )
    pen = ImageDraw.Draw(picture := Image.new("L", SHAPE[::-1]))
    pen.polygon(star(seed).ravel().tolist(), 2, 2)
    pen.ellipse((35.5, 25, 45.5, 35), 1, 1)
    expected = np.array(picture)
    expected[2:10, 88:], expected[:4, :4], expected[range(60, 65), range(2, 7)] = 2, 255, 1
    assert marks.legend.classes == ("background", "bud", "leaf") and marks.mask(1) is None
    assert (marks.mask(0).read() != expected).sum() <= 1
    assert np.unique(marks.mask(0).objects()).tolist() == [0, 1, 2, 4]


def test_what_no_shape_covers(root):
    lines = ("leaf", "line", [(10, 20), (80, 20)]), ("soil", "point", [(40, 50)])
    mask = read(root, "a.json", labelme(*lines)).mask(0)
    assert mask.read()[[20, 50, 0], 40].tolist() == [0, 1, 255] and mask.objects() is None
    assert marks_of(root, root, ignore="none").mask(0).read()[[20, 50, 0], 40].tolist() == [1, 2, 0]
    marks = read(root, "a.json", labelme(("leaf", "polygon", SQUARE), ("Background", "polygon", HOLE)))
    assert marks.mask(0).read()[[15, 25, 0], 25].tolist() == [1, 0, 255]
    marks = read(root, "a.json", labelme(("Leaf", "polygon", SQUARE)), legend=marks.legend)
    assert marks.mask(0).read()[[15, 0], 25].tolist() == [1, 0]
    (root / "b.json").write_text(json.dumps(labelme(("moss", "polygon", SQUARE))))
    assert "b.json has the class 'moss', which the run does not" in refusal(root, root, legend=marks.legend)
    (root / "b.json").write_text(json.dumps(labelme((None, "polygon", SQUARE))))
    assert "b.json has shapes with no class" in refusal(root, root)
    (root / "b.json").write_text(json.dumps(labelme(size=(96, 72))))
    assert "is 96x72, but its image b.png is 72x96" in refusal(root, root)
    (root / "b.json").write_text('{"shapes": [')
    assert "cannot read" in refusal(root, root)


def coco_file(*outlines):
    return {
        "images": [{"id": 9, "file_name": "photos/a.png", "height": 72, "width": 96}],
        "categories": [{"id": 0, "name": "plants"}, {"id": 4, "name": "leaf"}],
        "annotations": [
            {"id": number, "image_id": 9, "category_id": 4, "segmentation": outline}
            for number, outline in enumerate(outlines)
        ],
    }


@pytest.mark.parametrize("seed", range(4))
def test_coco_is_drawn_as_pycocotools_draws(root, seed):
    polygons = [star(seed).ravel().tolist(), [0, 0, 9.5, 0, 0, 7.2]]
    code = coco.merge(coco.frPyObjects(polygons, *SHAPE))
    expected = coco.decode(code)
    ends = np.flatnonzero(np.diff(np.r_[0, expected.T.ravel(), 2]))
    for outline in (
        polygons,
        {"size": SHAPE, "counts": code["counts"].decode()},
        {"size": SHAPE, "counts": np.diff(ends, prepend=0).tolist()},
    ):
        marks = read(root, "all.json", coco_file(outline))
        assert marks.legend.classes == ("background", "leaf") and marks.labels.tolist() == [0, -1]
        assert np.array_equal(marks.mask(0).read(), expected)


@pytest.mark.parametrize(
    ("outline", "message"),
    [([], "a box is not a mask"), ({"size": SHAPE, "counts": [5, 5]}, "do not add up")],
)
def test_bad_coco_is_refused(root, outline, message):
    (root / "all.json").write_text(json.dumps(coco_file(outline)))
    assert message in refusal(root, root / "all.json")


def test_qupath_with_holes_and_nesting(root):
    inner, frame = shapely.box(35, 15, 45, 25), shapely.Polygon(SQUARE, [HOLE])
    marks = read(root, "a.png.geojson", [feature(inner, "Tumor"), feature(frame, "Stroma")])
    expected = FRAME.copy()
    expected[15:25, 35:45] = 2
    assert np.array_equal(marks.mask(0).read(), expected)
    marks = read(root, "a.png.geojson", [feature(frame), feature(shapely.box(0, 0, 60, 72))])
    assert np.array_equal(marks.mask(0).read(), np.where(np.arange(96) < 60, FRAME, 255))
    (root / "a.png.geojson").write_text(
        json.dumps([feature(inner, "Tumor"), feature(shapely.box(0, 0, 5, 5))])
    )
    assert "shapes with no class" in refusal(root, root)
    (root / "a.png.geojson").write_text(json.dumps([feature(shapely.box(200, 0, 300, 5))]))
    assert "some lie outside" in refusal(root, root)


@pytest.mark.parametrize(
    ("crs", "stated"), [("EPSG:32633", True), ("EPSG:32633", False), ("EPSG:4326", False)]
)
def test_map_coordinates_are_drawn_in_place(tmp_path, crs, stated):
    place = rasterio.Affine(2, 0, 500000, 0, -2, 5000000)
    options = {
        "height": 72,
        "width": 96,
        "count": 1,
        "dtype": "uint8",
        "crs": "EPSG:32633",
        "transform": place,
    }
    with rasterio.open(tmp_path / "a.tif", "w", **options) as file:
        file.write(FRAME, 1)
    shape = shapely.affinity.affine_transform(shapely.Polygon(SQUARE, [HOLE]), place.to_shapely())
    shape = shapely.geometry.shape(warp.transform_geom("EPSG:32633", crs, shape))
    content = {"features": [feature(shape, id=1, Class="field")]}
    content |= {"crs": {"properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}} if stated else {}
    marks = read(tmp_path, "a.geojson", content)
    assert np.array_equal(marks.mask(0).read(), FRAME) and marks.legend.classes[1] == "field"
    assert "no georeference" in refusal(save(tmp_path / "plain.png", FRAME), tmp_path / "a.geojson")
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.transform = rasterio.Affine(2, 0, 400000, 0, -2, 5000000)
    assert "none of its shapes lies on" in refusal(tmp_path / "a.tif", tmp_path / "a.geojson")


def test_imagej_rois(root):
    def roi(kind, top, left, bottom, right, **fields):
        return roifile.ImagejRoi(roitype=kind, top=top, left=left, bottom=bottom, right=right, **fields)

    path = [n for ring in (SQUARE, HOLE) for n in (0, *ring[0], 1, *ring[1], 1, *ring[2], 1, *ring[3], 4)]
    kinds = roifile.ROI_TYPE
    rois = [
        roi(kinds.RECT, 10, 10, 40, 50, multi_coordinates=np.float32(path), shape_roi_size=len(path)),
        roi(kinds.OVAL, 45, 10, 65, 41, name="0055-0025"),
        roifile.ImagejRoi.frompoints([(50, 10), (60, 10), (60, 40), (50, 40)]),
    ]
    roifile.roiwrite(root / "a_RoiSet.zip", rois)
    y, x = np.indices(SHAPE) + 0.5
    expected = FRAME + 2 * (((y - 55) / 10) ** 2 + ((x - 25.5) / 15.5) ** 2 < 1)
    expected[10:40, 50:60] = 3
    marks = marks_of(root, root, classes=("cell",))
    assert np.array_equal(marks.mask(0).objects(), expected) and marks.legend.classes == (
        "background",
        "cell",
    )


@pytest.mark.parametrize("seed", range(4))
def test_yolo_is_drawn_as_opencv_draws(root, seed):
    (root / "data.yaml").write_text("names:\n  0: leaf\n  1: bud\n")
    (root / "b.txt").touch()
    (root / "notes.txt").write_text("taken in May")
    marks = read(root, "a.txt", "1 " + " ".join(map(str, (star(seed) / (96, 72)).ravel())))
    expected = cv2.fillPoly(np.zeros(SHAPE, np.uint8), [star(seed).astype(np.int32)], 2)
    assert marks.legend.classes == ("background", "leaf", "bud") and not marks.mask(1).read().any()
    assert (marks.mask(0).read() != expected).sum() < 0.01 * expected.astype(bool).sum()
    assert np.array_equal(marks_of(root, root, legend=marks.legend).mask(0).read(), marks.mask(0).read())
    (root / "a.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert "line 1 is a box" in refusal(root, root)


@pytest.mark.parametrize("format", ["LabelMe", "COCO", "QuPath"])
def test_a_scene_is_drawn_by_windows(root, monkeypatch, format):
    content = {
        "LabelMe": labelme(("leaf", "polygon", star(0).tolist())),
        "COCO": coco_file([star(0).ravel().tolist()]),
        "QuPath": feature(shapely.Polygon(star(0))),
    }[format]
    mask = read(root, "a.json", content).mask(0)
    whole, parts = mask.read(), np.zeros(SHAPE, np.uint8)
    monkeypatch.setattr(drawn, "WHOLE", 100)
    for window in Window(0, 0, *SHAPE).split(25, 31):
        parts[window.slices] = mask.read(window)
    assert (parts != whole).sum() <= 0.01 * whole.sum()


def test_a_tools_folder_with_copies_of_the_images(root, tmp_path_factory):
    folder = shutil.copytree(root, tmp_path_factory.mktemp("labelled") / "all")
    (folder / "labels.txt").write_text("__ignore__\nleaf\n")
    (folder / "a.json").write_text(json.dumps(labelme(("leaf", "polygon", SQUARE))))
    assert marks_of(root, folder).labels.tolist() == [0, -1]
    (folder / "b.json").write_text("{")
    assert "b.json" in refusal(root, folder)
