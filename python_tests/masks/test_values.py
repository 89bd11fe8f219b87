import tracemalloc

import msgspec
import numpy as np
import pytest
import rasterio
import tifffile
import torch
from PIL import Image
from scipy import ndimage
from skimage import draw, measure

from aet_ext.images.windows import Window
from aet_ext.inputs.masks import Legend, rasters
from python_tests.masks.samples import (
    COLOURS,
    SHAPE,
    arrays_of,
    blobs,
    folders,
    marks_of,
    paletted,
    photo,
    refusal,
    save,
)

TRUTHS = [blobs(seed) for seed in range(3)]
BINARY = [blobs(seed, 2) for seed in range(3)]
PHOTOS = [photo(truth) for truth in TRUTHS]
BY_COLOUR = np.array([0, 2, 1], np.uint8)  # Colours with no names are in the order of their codes.
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def with_alpha(colours, opaque):
    return np.dstack([colours, np.broadcast_to(opaque, SHAPE) * np.uint8(255)])


def same(marks, truths):
    return np.array_equal(arrays_of(marks), truths)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "stored",
    [
        lambda mask: mask,
        lambda mask: mask.astype(np.uint16),
        paletted,
        lambda mask: np.dstack([mask] * 3),
        lambda mask: np.array([0, 128, 255], np.uint8)[mask],
        lambda mask: COLOURS[BY_COLOUR[mask]],
        lambda mask: with_alpha(COLOURS[BY_COLOUR[mask]], True),
    ],
)
def test_every_way_to_store_classes_gives_the_same(tmp_path, stored, suffix):
    marks = marks_of(*folders(tmp_path, TRUTHS, list(map(stored, TRUTHS)), suffix))
    assert same(marks, TRUTHS) and len(marks.legend.classes) == 3 and marks.mask(0).objects() is None
    assert msgspec.json.decode(msgspec.json.encode(marks.legend), type=Legend) == marks.legend
    assert same(marks_of(tmp_path / "images", tmp_path / "masks", legend=marks.legend), TRUTHS)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("top", [True, np.uint8(1), np.uint8(255), np.uint16(65535)])
def test_two_values_are_background_and_foreground(tmp_path, top, suffix):
    marks = marks_of(*folders(tmp_path, BINARY, [(mask > 0) * top for mask in BINARY], suffix))
    assert same(marks, BINARY)
    assert (marks.legend.classes, marks.legend.background) == (("background", "foreground"), 0)


def test_masks_in_memory_follow_the_images(tmp_path):
    first, second, third = TRUTHS
    masks = [torch.from_numpy(first).long(), None, Image.fromarray(third), save(tmp_path / "m.png", second)]
    marks = marks_of([*PHOTOS, PHOTOS[1]], masks)
    assert marks.labels.tolist() == [0, -1, 0, 0] and same(marks, [first, third, second])
    part = marks.subset([3, 1])
    assert np.array_equal(part.mask(0).read(), second) and part.mask(1) is None
    assert marks.only(torch.tensor([2])).mask(0) is None
    assert same(marks_of(PHOTOS, np.stack(TRUTHS).astype(np.float32)), TRUTHS)
    assert "3 masks for 2 images" in refusal(PHOTOS[:2], TRUTHS)
    assert "fractions such as 0.5" in refusal(PHOTOS[:1], [first / 2])
    assert "a channel for each class" in refusal(PHOTOS[:1], [np.eye(4, dtype=np.uint8)[first]])


def test_palettes_that_differ_by_file_are_read_by_colour(tmp_path):
    stored = [paletted(TRUTHS[0], COLOURS[:3]), paletted(BY_COLOUR[TRUTHS[1]], COLOURS[BY_COLOUR])]
    marks = marks_of(*folders(tmp_path, TRUTHS[:2], stored))
    assert same(marks, BY_COLOUR[np.stack(TRUTHS[:2])])
    assert marks.legend.classes == ("#000000", "#14b4f0", "#c81e1e")
    assert marks.legend.colours == tuple(map(tuple, COLOURS[BY_COLOUR].tolist()))


@pytest.mark.parametrize("way", ["255", "alpha", "palette", "colour", "negative"])
def test_what_is_not_labelled(tmp_path, way):
    truth = TRUTHS[0].copy()
    truth[:, 40:44] = 255
    colours = COLOURS[BY_COLOUR[np.minimum(truth, 2)]]
    stored, options = {
        "255": (truth, {}),
        "alpha": (with_alpha(colours, truth < 255), {}),
        "palette": (paletted(np.minimum(truth, 3)), {"transparency": 3}),
        "colour": (np.where(truth[..., None] == 255, np.uint8(155), colours), {}),
        "negative": (np.where(truth == 255, np.int32(-100), truth), {}),
    }[way]
    where = folders(tmp_path, TRUTHS[:1], [stored], ".tif" if way == "negative" else ".png", **options)
    marks = marks_of(*where, ignore="#9B9B9B" if way == "colour" else None)
    assert same(marks, [truth]) and same(marks_of(*where, legend=marks.legend), [truth])
    assert len(marks_of(*where, ignore="none").legend.classes) == 4


def test_zero_and_one_beside_zero_and_255_is_in_doubt():
    assert "ignore=255" in refusal(PHOTOS[:2], [BINARY[0], BINARY[1] * 255])


def test_numbers_with_gaps_are_kept():
    masks = [np.array([0, 1, 5], np.uint8)[truth] for truth in TRUTHS]
    marks = marks_of(PHOTOS, masks)
    assert same(marks, masks) and marks.legend.used == [0, 1, 5]


def test_an_empty_mask_and_a_rare_class():
    masks = [np.zeros(SHAPE, np.uint8) for _ in range(3)]
    masks[1][5:7, 5:8] = 1
    assert same(marks_of(list(map(photo, masks)), masks), masks)
    masks[2] = 2 * BINARY[2]
    assert same(marks_of(list(map(photo, masks)), masks), masks)
    assert "only the value 0" in refusal(PHOTOS[:1], masks[:1])


@pytest.mark.parametrize(
    "text",
    [
        "soil\nold leaf\nbloß\n",
        "\ufeffsoil \r\n\r\nold leaf\r\nbloß",
        "# Our classes\n2: bloß\n0: soil\n1: old leaf",
        "soil,old leaf,bloß",
    ],
)
def test_classes_txt(tmp_path, text):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    marks = marks_of(*folders(tmp_path, TRUTHS))
    names = np.array(["soil", "old leaf", "bloß"])
    assert np.array_equal(np.array(marks.legend.classes)[np.stack(arrays_of(marks))], names[np.stack(TRUTHS)])


def test_names_must_cover_the_values(tmp_path):
    assert "has the value 2, which is none of the 2 classes" in refusal(PHOTOS, TRUTHS, classes=("a", "b"))
    assert "names 'a' twice" in refusal(PHOTOS, TRUTHS, classes=("a", "b", "a"))
    coloured = [COLOURS[truth] for truth in TRUTHS]
    assert "which name is which" in refusal(PHOTOS, coloured, classes=("a", "b", "c"))
    marks = marks_of(PHOTOS, coloured, classes=("a=#000000", "b 200 30 30", "c=#14b4f0"))
    assert same(marks, TRUTHS) and marks.legend.classes == ("a", "b", "c")


def strokes_of(truth):
    strokes = np.zeros_like(truth)
    strokes[[12, 13, 36, 37]] = 1
    inside = ndimage.minimum_filter(truth, 7) == ndimage.maximum_filter(truth, 7)
    return strokes * inside * (truth + 1)


def test_strokes_on_0_leave_the_rest_unlabelled():
    strokes = list(map(strokes_of, TRUTHS))
    marks = marks_of(PHOTOS, strokes)
    assert same(marks, [np.where(each, each, 255) for each in strokes]) and marks.legend.used == [1, 2, 3]
    named = marks_of(PHOTOS, strokes, classes=("soil", "leaf", "stone"))
    assert same(named, [each - 1 for each in strokes])
    assert same(marks_of(PHOTOS, TRUTHS, legend=named.legend), TRUTHS)
    assert same(marks_of(PHOTOS, strokes, legend=named.legend), arrays_of(named))
    assert same(marks_of(PHOTOS, strokes, ignore="none"), strokes)
    doubt = refusal(PHOTOS, strokes, classes=("a", "b", "c", "d"))
    assert "ignore=0" in doubt and "ignore='none'" in doubt


def test_cracks_are_not_strokes():
    masks = [np.zeros(SHAPE, np.uint8) for _ in range(2)]
    for shift, mask in enumerate(masks):
        mask[draw.line(5, 3, 20 + shift, 90)], mask[draw.line(60, 3, 40, 80 + shift)] = 1, 2
    assert same(marks_of(list(map(photo, masks)), masks), masks)


def cells(count, seed):
    mask = np.zeros(SHAPE, np.uint16)
    for number, cell in enumerate(np.random.default_rng(seed).permutation(48)[:count], 1):
        mask[draw.disk(tuple(np.multiply(divmod(cell, 8), 12) + 6), 7, shape=SHAPE)] = number
    return mask


@pytest.mark.parametrize("counts", [(30, 25), (5, 9, 7), (6, 6)])
@pytest.mark.parametrize("classes", [(), ("background", "nucleus")])
def test_one_number_an_object(counts, classes):
    masks = [cells(count, seed) for seed, count in enumerate(counts)]
    images = [photo(np.minimum(mask, 1)) for mask in masks]
    marks = marks_of(images, masks, classes=classes)
    assert marks.legend.classes == (classes or ("background", "object")) and marks.legend.background == 0
    for later in (marks, marks_of(images, masks, legend=marks.legend)):
        assert same(later, np.stack(masks) > 0) and np.array_equal(later.mask(1).objects(), masks[1])
    assert marks_of(PHOTOS, BINARY, legend=marks.legend).mask(0).objects() is None


def test_the_255th_object_is_one():
    mask = measure.label(np.kron(np.indices((24, 32)).sum(0) % 2, np.ones((3, 3), int)), connectivity=1)
    assert np.array_equal(marks_of([photo(np.minimum(mask, 1))], [mask]).mask(0).objects(), mask)


def test_classes_in_one_piece_each_are_not_objects():
    masks = [cells(8, seed) for seed in range(3)]
    shades = np.random.default_rng(0).integers(256, size=(9, 3), dtype=np.uint8)
    assert same(marks_of([shades[mask] for mask in masks], masks), masks)
    assert "an object or a class" in refusal([shades[masks[0]]], masks[:1])


@pytest.mark.parametrize("blur", ["jpeg", "bilinear", "lanczos", "shrunk"])
@pytest.mark.parametrize("kind", ["binary", "shades", "colours"])
def test_a_blurred_mask_has_its_real_classes(tmp_path, kind, blur):
    truths = BINARY if kind == "binary" else TRUTHS
    lookup = {"binary": [0, 255], "shades": [0, 128, 255], "colours": COLOURS[BY_COLOUR]}[kind]
    stored = [Image.fromarray(np.array(lookup, np.uint8)[truth]) for truth in truths]
    if blur != "jpeg":
        size = (77, 58) if blur == "shrunk" else (240, 180)
        stored = [
            each.resize(size, Image.LANCZOS if blur == "lanczos" else Image.BILINEAR) for each in stored
        ]
        truths = [np.asarray(Image.fromarray(each).resize(size, Image.NEAREST)) for each in truths]
    marks = marks_of(*folders(tmp_path, truths, stored, ".jpg" if blur == "jpeg" else ".png"))
    found, truth = np.stack(arrays_of(marks)), np.stack(truths)
    assert len(marks.legend.used) == truth.max() + 1
    found = np.where(found == 255, 255, np.searchsorted(marks.legend.used, found))
    assert ((found != truth) & (found != 255)).mean() < 0.002
    assert all((found[truth == number] == number).mean() > 0.6 for number in np.unique(truth))


def test_what_blur_has_destroyed_is_refused(tmp_path):
    assert "JPEG of class numbers" in refusal(*folders(tmp_path, TRUTHS, suffix=".jpg"))
    assert "looks like a photograph" in refusal(PHOTOS, PHOTOS)


def test_a_mask_of_another_size_is_refused(tmp_path):
    assert "is 72x90, but its image 0 is 72x96" in refusal(PHOTOS[:1], [TRUTHS[0][:, :90]])


@pytest.mark.parametrize(("turn", "undo"), [(6, 1), (3, 2)])
def test_a_mask_that_ignores_an_exif_turn_is_refused(tmp_path, turn, undo):
    (exif := Image.Exif())[274] = turn
    image = save(tmp_path / "a.jpg", np.rot90(PHOTOS[1], undo), exif=exif)
    assert same(marks_of(image, save(tmp_path / "upright.png", TRUTHS[1])), TRUTHS[1:2])
    stored = np.rot90(TRUTHS[1], undo)
    assert same(marks_of(image, save(tmp_path / "tagged.png", stored, exif=exif)), TRUTHS[1:2])
    message = refusal(image, save(tmp_path / "stored.png", stored))
    assert "EXIF turn" in message and "72x96" in message


def test_later_masks_get_the_runs_classes(tmp_path):
    legend = marks_of(PHOTOS, list(map(paletted, TRUTHS)), classes=("soil", "leaf", "stone")).legend
    only_stones = [truth // 2 * 2 for truth in TRUTHS]
    assert same(marks_of(PHOTOS, only_stones, legend=legend), only_stones)
    assert same(marks_of(PHOTOS, [COLOURS[truth] for truth in TRUTHS], legend=legend), TRUTHS)
    swapped = [BY_COLOUR[truth] for truth in TRUTHS]
    assert same(marks_of(PHOTOS, swapped, classes=("soil", "Stone", "leaf"), legend=legend), TRUTHS)
    assert "the class 'moss'" in refusal(PHOTOS, TRUTHS, classes=("soil", "leaf", "moss"), legend=legend)
    assert "the value 3, which the run does not know" in refusal(PHOTOS[:1], [blobs(0, 4)], legend=legend)
    assert "the value #f0e628" in refusal(PHOTOS[:1], [COLOURS[blobs(0, 4)]], legend=legend)
    binary = marks_of(PHOTOS, [mask * 255 for mask in BINARY]).legend
    assert same(marks_of(PHOTOS, BINARY, legend=binary), BINARY)
    assert "the value 2" in refusal(PHOTOS, TRUTHS, legend=binary)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("values", [[0, 1, 2], [1, 2, 3], [0, 128, 255], [0, 1, 5], COLOURS[:3]])
def test_predicted_masks_read_back(tmp_path, values, suffix):
    first = marks_of(PHOTOS, [np.array(values, np.uint8)[truth] for truth in TRUTHS])
    legend, predicted = first.legend, arrays_of(first)
    predicted[0][:3] = 255
    colours = legend.colours or np.random.default_rng(0).integers(256, size=(len(legend.classes), 3))
    images, out = folders(tmp_path, TRUTHS, [paletted(mask, colours) for mask in predicted], suffix)
    for path in out.glob("*.tif"):
        with rasterio.open(path, "r+") as file:
            file.nodata = 255
    save(out / "confidence" / "0.png", PHOTOS[0][..., 0])
    (out / "areas.csv").write_text("path,class,pixels,share\n")
    (out / "classes.txt").write_text("\n".join(legend.classes))
    assert same(marks_of(images, out, legend=legend), predicted)
    again = marks_of(images, out)
    assert same(again, predicted) and again.legend.classes == legend.classes


def test_a_page_with_one_class_painted(tmp_path):
    mask = np.full(SHAPE, 255, np.uint8)
    mask[10:12, 5:60] = 0
    images, masks = folders(tmp_path, TRUTHS[:1], [paletted(mask, COLOURS[1:])], transparency=255)
    (masks / "classes.txt").write_text("soil\nleaf\n")
    marks = marks_of(images, masks)
    assert same(marks, [mask]) and marks.legend.classes == ("soil", "leaf")


def test_windows_are_parts_of_the_whole_and_decode_once(tmp_path, monkeypatch):
    mask = marks_of(*folders(tmp_path, TRUTHS)).mask(1)
    monkeypatch.setattr(rasters.Raster, "_decode", None)
    padded, rng = np.pad(TRUTHS[1], 50, constant_values=255), np.random.default_rng(0)
    for top, left, height, width in rng.integers([-50, -50, 1, 1], [70, 90, 50, 50], (30, 4)).tolist():
        expected = padded[Window(top + 50, left + 50, height, width).slices]
        assert np.array_equal(mask.read(Window(top, left, height, width)), expected)


def test_the_digest_follows_the_content():
    first, second = (marks_of(PHOTOS, masks) for masks in (TRUTHS, [TRUTHS[0], *TRUTHS[:0:-1]]))
    assert first.mask(0).digest() == second.mask(0).digest() != first.mask(1).digest()
    assert (first.checksums == second.checksums).tolist() == [True, False, False]


@pytest.mark.slow
def test_a_scene_past_the_pixel_limit_is_read_by_windows(tmp_path):
    options = {"shape": (16384, 16384), "dtype": np.uint8, "tile": (1024, 1024), "compression": "zstd"}
    tile = np.pad(TRUTHS[0], ((0, 1024 - 72), (0, 1024 - 96)))
    tifffile.imwrite(tmp_path / "scene.tif", iter([tile] * 256), **options)
    tifffile.imwrite(tmp_path / "scene_mask.tif", iter([tile] * 256), **options)
    tracemalloc.start()
    mask = marks_of(tmp_path, tmp_path).mask(0)
    assert np.array_equal(mask.read(Window(15360, 8192, *SHAPE)), TRUTHS[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_a_folder_of_objects_does_not_take_the_names_of_the_classes(tmp_path):
    masks = [cells(3, 0), cells(2, 1)]
    images, folder = folders(tmp_path, [np.minimum(mask, 1) for mask in masks], masks)
    (tmp_path / "classes.txt").write_text("background\nbus\ncar\nperson")
    marks = marks_of(images, folder.rename(tmp_path / "SegmentationObject"))
    assert np.array_equal(marks.mask(0).objects(), masks[0])


def test_dabs_are_in_doubt():
    dabs = np.zeros(SHAPE, np.uint8)
    dabs[12::24, 12::24] = 1
    assert "ignore=0" in refusal(PHOTOS, [ndimage.maximum_filter(dabs, 4) * (truth + 1) for truth in TRUTHS])


def test_a_shade_of_small_specks_survives_jpeg(tmp_path):
    truth = 2 * BINARY[0]
    truth[(np.indices(SHAPE) % 13 < 4).all(0) & (truth == 0)] = 1
    marks = marks_of(*folders(tmp_path, [truth], [np.array([0, 128, 255], np.uint8)[truth]], ".jpg"))
    assert len(marks.legend.classes) == 3 and (marks.mask(0).read()[truth == 1] == 1).mean() > 0.3
