import numpy as np
import pytest
from scipy import ndimage, spatial
from skimage import measure, segmentation

from aet_ext.export import scene_objects
from aet_ext.export.objects import find_objects
from benchmarks.objects import object_f1


def discs(shape, *circles):
    y, x = np.indices(shape)
    return np.any([np.hypot(x - cx, y - cy) <= r for cx, cy, r in circles], 0).astype(np.uint8)


def scattered(seed, shape=(200, 90), count=60):
    """Discs of two classes, many of which touch, and a few specks."""
    rng = np.random.default_rng(seed)
    mask = (rng.random(shape) < 0.0005).astype(np.uint8)
    for number in (1, 2):
        circles = rng.uniform((0, 0, 3), (shape[1], shape[0], 6), (count // 2, 3))
        mask[discs(shape, *circles) > 0] = number
    return mask


@pytest.mark.parametrize("r", [6, 15, 60])
def test_touching_discs_are_split_at_any_scale(r):
    circles = [(1.5 * r, 1.5 * r, r), (3.1 * r, 1.5 * r, r), (4.4 * r, 2.1 * r, 0.7 * r)]
    found = find_objects(mask := discs((4 * r, 6 * r), *circles), [1])
    assert [found[round(y), round(x)] for x, y, _ in circles] == [1, 2, 3]
    assert found.max() == 3 and found.dtype == np.int32 and ((found > 0) == mask).all()


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("kind", ["ellipse", "worm", "ragged", "holed", "ring", "everything"])
def test_one_object_stays_whole(kind, scale):
    y, x = np.mgrid[-40 : 40 : 1 / scale, -80 : 80 : 1 / scale]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    mask = {
        "ellipse": np.hypot((x + 2 * y) / 70, (2 * x - 7 * y) / 60) < 1,
        "worm": abs(y - 12 * np.sin(x / 15)) < 6 + np.sin(x / 6),
        "ragged": radius < 28 + 3 * np.sin(11 * angle) + 2 * np.sin(23 * angle),
        "holed": (radius < 30) & (np.hypot(x, abs(y) - 9) > 1.5),
        "ring": abs(radius - 28) < 5,
        "everything": radius >= 0,
    }[kind]
    assert (find_objects(mask.astype(np.uint8), [1]) == mask).all()


def test_outlines_split_cells_that_fill_the_image():
    rng = np.random.default_rng(0)
    centres = np.mgrid[12:120:24, 12:120:24].reshape(2, -1).T + rng.uniform(-6, 6, (25, 2))
    truth = spatial.KDTree(centres).query(np.indices((120, 120)).transpose(1, 2, 0))[1] + 1
    edges = ndimage.gaussian_filter(segmentation.find_boundaries(truth) * 255.0, 0.7).astype(np.uint8)
    assert object_f1(find_objects(np.ones_like(edges), [1], edges), truth) == (25, 25, 25)


def test_only_specks_are_left_out_and_a_lake_makes_none_of_ponds():
    mask = discs((200, 300), (100, 100, 90), *[(230, 20 + 25 * n, 5) for n in range(6)])
    mask[3, 280], mask[9, 280], mask[190:, 290:] = 1, 2, 255
    found = find_objects(mask, [1, 2])
    assert found.max() == 8 and np.argwhere((found > 0) != np.isin(mask, [1, 2])).tolist() == [[3, 280]]
    assert not find_objects(mask, [3]).any()


def by_strips(mask, edges, monkeypatch):
    for name, value in {"_STRIP_PIXELS": 0, "_FEWEST_ROWS": 33, "_MARGIN": 32}.items():
        monkeypatch.setattr(scene_objects, name, value)
    finder, bands = scene_objects.SceneObjects(*mask.shape, [1, 2]), []
    for top in range(0, len(mask), 47):
        finder.add(mask[top : top + 47], None if edges is None else edges[top : top + 47])
    return finder.finish(bands.append)[0], np.concatenate(bands)


@pytest.mark.parametrize("seed", range(4))
def test_strips_give_the_objects_of_the_whole_with_scikit_images_measures(seed, monkeypatch):
    mask = scattered(seed)
    edges = segmentation.find_boundaries(mask, mode="inner") * np.uint8(200) if seed % 2 else None
    measures, numbers = by_strips(mask, edges, monkeypatch)
    assert (numbers == find_objects(mask, [1, 2], edges)).all() and len(measures) > 30
    inner = segmentation.clear_border(numbers)
    for row, region in zip(measures, measure.regionprops(numbers, mask), strict=True):
        top, left, bottom, right = region.bbox
        assert region.intensity_min == region.intensity_max
        expected = (region.intensity_max, region.label, region.area, *region.centroid[::-1], left, top)
        more = (right - left, bottom - top, region.perimeter_crofton)
        assert row.item()[:-1] == pytest.approx(expected + more)
        assert row["on_border"] == (region.label not in inner)


def test_a_river_that_crosses_every_strip_twice_counts_once(monkeypatch):
    mask = np.zeros((300, 60), np.uint8)
    mask[5:295, 5:55] = 1
    mask[:285, 15:45] = 0
    measures, numbers = by_strips(mask, None, monkeypatch)
    assert (numbers == mask).all() and measures["area"].tolist() == [mask.sum()]


def test_a_match_needs_half_of_the_union():
    truth = np.array([[7, 7, 7, 7, 0, 9, 9, 9, 0, 2, 2]])
    assert object_f1(np.array([[1, 1, 5, 5, 0, 3, 0, 0, 4, 4, 4]]), truth) == (2, 4, 3)
    assert object_f1(truth * 0, truth) == (0, 0, 3)


@pytest.mark.parametrize(("discs", "expected"), [(6, 6), (1, 1 + 25 * 50)])
def test_grains_of_noise_are_specks_even_where_they_are_most_of_the_objects(discs, expected):
    """Beside one large thing they may be what is to be counted."""
    mask = np.zeros((200, 200), np.uint8)
    mask[100::4, ::4] = 1
    for number in range(discs):
        mask[20:40, 30 * number : 30 * number + 20] = 1
    assert find_objects(mask, [1]).max() == expected
