import numpy as np
import pytest

from aet_ext.inputs.discover import Given
from aet_ext.inputs.masks import Marks, find_masks, has_masks_beside
from python_tests.masks.samples import blobs, photo, refusal, save


def write(root, image, mask, numbers=(1, 2, 10), masked=(1, 10)):
    for number in numbers:
        save(root / image.format(number), photo(blobs(number)))
        if number in masked:
            save(root / mask.format(number), blobs(number))


@pytest.mark.parametrize(
    ("image", "mask", "images", "masks"),
    [
        ("i/a{}.jpg", "m/a{}.png", "i", "m"),
        ("i/a{}.png", "m/A{}_label.PNG", "i", "m"),
        ("i/a{}.ome.tif", "m/a{}_cp_masks.tif", "i", "m"),
        ("i/a{}.jpg", "m/a{}.jpg.png", "i", "m"),
        ("i/é{}.png", "m/e\u0301{}.png", "i", "m"),
        ("i/img_{}.png", "m/mask_{}.png", "i", "m"),
        ("i/{}_training.tif", "m/{}_manual1.gif", "i", "m"),
        ("imagesTr/case_{}_0000.png", "labelsTr/case_{}.png", "imagesTr", "labelsTr"),
        ("i/a{}.png", "m/a{}_Simple Segmentation.tif", "i", "m"),
        ("i/p{}/a.png", "m/p{}/a.png", "i", "m"),
        ("a{}.png", "a{}_mask.png", "", ""),
        ("a{}.png", "a{}_nuclei.tif", "", ""),
        ("a{}.jpg", "a{}.png", "", ""),
        ("p{}/image.png", "p{}/mask.png", "", ""),
        ("images/a{}.png", "masks/a{}.png", "", ""),
        ("images/a{}.png", "masks/a{}.png", "images", ""),
        ("a{}.png", "painted/a{}.png", "", "painted"),
        ("cell_seg/Tile {}/images/a.jpg", "cell_seg/Tile {}/masks/a.png", "", ""),
        ("JPEGImages/a{}.jpg", "SegmentationClass/a{}.png", "", ""),
    ],
)
def test_masks_are_paired_and_are_never_images(tmp_path, image, mask, images, masks):
    write(tmp_path, image, mask)
    catalog = find_masks(Given(tmp_path / images, masks=tmp_path / masks))
    assert "2 of 3 images have masks: " in catalog.layout and "class folders" not in catalog.layout
    names = [(tmp_path / images / name) for name in catalog.train.names]
    for number in (1, 2, 10):
        found = catalog.train.annotations.mask(names.index(tmp_path / image.format(number)))
        assert found is None if number == 2 else np.array_equal(found.read(), blobs(number))
    if "painted" not in mask:
        bare = find_masks(Given(tmp_path / images))
        assert list(bare.train.names) == list(catalog.train.names) and not bare.classes
        assert isinstance(bare.train.annotations, Marks) and ("left out 2 masks" in bare.layout) == (
            not images
        )


def test_the_layout_says_how_all_was_read(tmp_path):
    write(tmp_path, "a{}.png", "a{}_mask.png")
    assert find_masks(Given(tmp_path, masks=tmp_path, classes=("soil", "leaf", "stone"))).layout == (
        "a flat folder: 3 images; 2 of 3 images have masks: a1.png with a1_mask.png, "
        "a10.png with a10_mask.png; 0 is soil, 1 is leaf, 2 is stone"
    )


@pytest.mark.parametrize("form", ["{split}/{kind}/a.png", "{kind}/{split}/a.png", "{split}_{kind}/a.png"])
def test_splits_are_kept(tmp_path, form):
    for number, split in enumerate(["train", "test"]):
        save(tmp_path / form.format(split=split, kind="images"), photo(blobs(number)))
        save(tmp_path / form.format(split=split, kind="masks"), blobs(number))
        save(tmp_path / form.format(split=split, kind="objects"), blobs(5))
    (tmp_path / "classes.txt").write_text("soil\nleaf\nstone")
    catalog = find_masks(Given(tmp_path, masks=tmp_path))
    for number, listing in enumerate([catalog.train, catalog.test]):
        assert len(listing) == 1 and np.array_equal(listing.annotations.mask(0).read(), blobs(number))
    some = find_masks(Given(tmp_path, masks=(tmp_path / form.format(split="test", kind="masks")).parent))
    assert (some.train.labels.tolist(), some.test.labels.tolist()) == ([-1], [0])
    assert some.test.annotations.legend.classes == ("soil", "leaf", "stone")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("m/p1/b.png", "b.png has no image"),
        ("m/p1/a_2.png", "a_2.png has no image"),
        ("m/p3/a.png", "a.png has no image"),
        ("m/a.png", "fits both p1/a.png and p10/a.png"),
        ("m/p1/a_mask.png", "p1/a.png has two masks"),
    ],
)
def test_a_mask_without_one_image_of_its_own_is_refused(tmp_path, extra, message):
    write(tmp_path, "i/p{}/a.png", "m/p{}/a.png")
    save(tmp_path / extra, blobs())
    assert message in refusal(tmp_path / "i", tmp_path / "m")


def test_a_mask_among_the_images_that_lost_its_own_is_refused(tmp_path):
    write(tmp_path, "a{}.png", "a{}_mask.png")
    (tmp_path / "a1.png").unlink()
    assert "a1_mask.png has no image" in refusal(tmp_path, tmp_path)


def test_one_file_for_one_image(tmp_path):
    save(tmp_path / "scene.png", photo(blobs()))
    mask = save(tmp_path / "painted.png", blobs())
    for images in (tmp_path, tmp_path / "scene.png"):
        assert (
            "1 of 1 images has a mask: scene.png with painted.png"
            in find_masks(Given(images, masks=mask)).layout
        )


def test_bad_files_are_named(tmp_path):
    write(tmp_path, "i/a{}.png", "m/a{}.png")
    (tmp_path / "i" / "a1.png").write_bytes(b"")
    assert find_masks(Given(tmp_path / "i", masks=tmp_path / "m")).train.labels.tolist() == [0, 0, -1]
    np.save(tmp_path / "m" / "a2_seg.npy", {"masks": blobs()})
    assert "Cellpose's pickle" in refusal(tmp_path / "i", tmp_path / "m")
    save(tmp_path / "m" / "a2_cp_masks.png", blobs()).write_bytes(b"\x89PNG\r\n")
    assert "a2_cp_masks.png is not an image" in refusal(tmp_path / "i", tmp_path / "m")
    assert "does not exist" in refusal(tmp_path / "i", tmp_path / "nowhere")
    assert "no masks in" in refusal(tmp_path / "i", tmp_path / "i")


def test_a_folder_of_masks_is_noticed(tmp_path):
    write(tmp_path / "train", "images/a{}.png", "masks/a{}.png")
    for images in (tmp_path, tmp_path / "train" / "images"):
        assert has_masks_beside(Given(images)) == tmp_path / "train" / "masks"
    write(tmp_path / "test", "images/a{}.png", "masks/a{}.png")
    assert has_masks_beside(Given(tmp_path)) == tmp_path
    write(tmp_path / "faces", "no_mask/a{}.png", "mask/a{}.png")
    assert has_masks_beside(Given(tmp_path / "faces")) is None
