import os
import sys
import unicodedata

import pytest

from aet_ext._support.errors import InputError
from aet_ext.images import load_images
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.summary import say_classes
from aet_ext.runs.format_1 import Format1Folders
from python_tests.inputs.samples import TINY, labels_of, loaded_labels_of, pixels_of, write_images

# Each file, with the split and the class that a person would give it.
LAYOUTS = {
    "flat": {"a.png": ("train", None), "b.png": ("train", None)},
    "classes": {"cat/a.png": ("train", "cat"), "dog/a.png": ("train", "dog")},
    "nested": {"cat/2020/may/a.png": ("train", "cat"), "dog/a.png": ("train", "dog")},
    "one folder": {"holiday/a.png": ("train", None), "holiday/b.png": ("train", None)},
    "wrapped": {"zip/pets/cat/a.png": ("train", "cat"), "zip/pets/dog/a.png": ("train", "dog")},
    "loose": {"a.png": ("train", None), "cat/a.png": ("train", "cat"), "dog/a.png": ("train", "dog")},
    "any case": {
        "TRAIN/cat/a.png": ("train", "cat"),
        "Val/dog/a.png": ("val", "dog"),
        "tEsT/cat/a.png": ("test", "cat"),
    },
    "longer names": {
        "training_set/cat/a.png": ("train", "cat"),
        "Validation/dog/a.png": ("val", "dog"),
        "test2017/a.png": ("test", None),
    },
    "wrapped splits": {"x/train/cat/a.png": ("train", "cat"), "x/test/dog/a.png": ("test", "dog")},
    "doubled": {
        "seg_train/seg_train/sea/a.png": ("train", "sea"),
        "seg_test/images/hill/a.png": ("test", "hill"),
    },
    "splits inside classes": {
        "cat/train/a.png": ("train", "cat"),
        "cat/test/a.png": ("test", "cat"),
        "dog/train/a.png": ("train", "dog"),
    },
    "a train is a vehicle": {
        "bus/a.png": ("train", "bus"),
        "train/a.png": ("train", "train"),
        "train_station/a.png": ("train", "train_station"),
    },
    "a vehicle in a split": {
        "train/bus/a.png": ("train", "bus"),
        "train/train/a.png": ("train", "train"),
        "test/train/a.png": ("test", "train"),
    },
    "a class called data": {
        "train/data/a.png": ("train", "data"),
        "train/voice/a.png": ("train", "voice"),
        "test/data/a.png": ("test", "data"),
    },
    "unlabelled": {
        "train/cat/a.png": ("train", "cat"),
        "test/dog/a.png": ("test", "dog"),
        "unlabeled/a.png": ("train", None),
    },
    "only test": {"test/cat/a.png": ("test", "cat"), "test/dog/a.png": ("test", "dog")},
    "flat splits": {"train/images/a.png": ("train", None), "val/images/a.png": ("val", None)},
    "a picture beside the data": {
        "banner.png": None,
        "x/train/cat/a.png": ("train", "cat"),
        "x/test/dog/a.png": ("test", "dog"),
    },
    "a folder beside the data": {
        "docs/banner.png": None,
        "x/train/cat/a.png": ("train", "cat"),
        "x/test/dog/a.png": ("test", "dog"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_are_read_as_a_person_would(tmp_path, layout):
    write_images(tmp_path, *layout)
    catalog = find_images(tmp_path)
    found = {
        name: (split, label)
        for split in ("train", "val", "test")
        if (listing := getattr(catalog, split)) is not None
        for name, label in labels_of(listing).items()
    }
    assert found == {name: place for name, place in layout.items() if place}
    assert all(name in catalog.layout for name, place in layout.items() if not place)


def test_the_layout_says_what_was_found_and_what_was_left_out(tmp_path):
    write_images(
        tmp_path, "train/cat/a.png", "train/dog/a.png", "train/b.png", "test/dog/a.png", "plots/x.png"
    )
    (tmp_path / "train/cat/scan.dcm").write_bytes(bytes(200))
    assert find_images(tmp_path).layout == (
        "class folders under train/ and test/: 2 classes, 3 train + 1 test images (1 unlabelled); "
        "left out 1 outside the splits, such as 'plots/x.png'; "
        "left out 1 not in an image format, such as 'train/cat/scan.dcm'"
    )


def test_classes_are_matched_by_name_when_a_split_lacks_one(tmp_path):
    write_images(tmp_path, "train/ant/1.png", "train/cat/1.png", "test/bee/1.png", "test/cat/1.png")
    catalog = find_images(tmp_path)
    assert catalog.classes == ("ant", "bee", "cat")
    assert catalog.train.annotations.classes == catalog.test.annotations.classes == catalog.classes
    assert (catalog.train.labels.tolist(), catalog.test.labels.tolist()) == ([0, 2], [1, 2])


def test_a_class_spelt_two_ways_is_refused(tmp_path):
    write_images(tmp_path, "train/Cat/1.png", "test/cat/1.png")
    with pytest.raises(InputError, match="'Cat' of train is spelt 'cat' in test"):
        find_images(tmp_path)


def test_clutter_is_ignored_and_never_a_class(tmp_path):
    clutter = ["__MACOSX/cat/a.png", ".ipynb_checkpoints/a.png", "cat/._a.png", "cat/Thumbs.db", ".DS_Store"]
    write_images(tmp_path, "cat/a.png", "dog/a.png", "runs/first/pairs.png", *clutter)
    for name in ("README", "README.md", "cat/notes.txt", "cat/metrics.jsonl", "dog/run.json"):
        (tmp_path / name).write_text("words")
    (tmp_path / "runs/first/run.json").write_text('{"format_version": 1, "written_by": "aet-ext 0.1.0"}')
    (tmp_path / "empty").mkdir()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    (tmp_path / "above").symlink_to(tmp_path.parent)
    (tmp_path / "itself").symlink_to("itself")
    catalog = find_images(tmp_path)
    assert labels_of(catalog.train) == {"cat/a.png": "cat", "dog/a.png": "dog"}
    assert catalog.layout == "class folders: 2 classes, 2 images; left out 1 run folder, such as 'runs/first'"


def test_links_to_folders_elsewhere_are_followed(tmp_path):
    write_images(tmp_path, "store/x/a.png", "data/dog/a.png")
    (tmp_path / "data/cat").symlink_to(tmp_path / "store/x")
    assert labels_of(find_images(tmp_path / "data").train) == {"cat/a.png": "cat", "dog/a.png": "dog"}


def test_a_class_behind_a_broken_link_is_not_left_out_silently(tmp_path):
    write_images(tmp_path, "ant/a.png", "dog/a.png")
    (tmp_path / "cat").symlink_to(tmp_path / "unmounted")
    assert "such as 'cat'" in find_images(tmp_path).layout


def test_images_are_found_whatever_their_suffix(tmp_path):
    names = ["a.JPG", "b.Jpeg", "c.jfif", "d", "e.jpg_large"]
    pixels = write_images(tmp_path, *names)
    images = load_images(find_images(tmp_path).train, TINY)
    assert list(images.names) == names
    assert (pixels_of(images) == pixels).all()


def test_composed_and_decomposed_names_are_the_same(tmp_path):
    name = "crème brûlée/한글 1.png"
    pixels = write_images(
        tmp_path, f"train/{name}", unicodedata.normalize("NFD", f"test/{name}"), "train/猫/a.png"
    )
    catalog = find_images(tmp_path)
    assert catalog.classes == ("crème brûlée", "猫")
    assert labels_of(catalog.test) == {unicodedata.normalize("NFD", f"test/{name}"): "crème brûlée"}
    assert (tmp_path / catalog.test.names[0]).exists()
    assert list(catalog.test.lasting_names()) == [f"test/{name}"]
    assert (pixels_of(load_images(catalog.test, TINY)) == pixels[1]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_can_be_read_and_printed(tmp_path):
    write_images(tmp_path, os.fsdecode(b"caf\xe9/a.png"), "tea/a.png")
    examples = Inputs(Given(tmp_path)).train(TINY)
    assert loaded_labels_of(examples) == {"caf\\xe9/a.png": "caf\\xe9", "tea/a.png": "tea"}


def test_a_subset_keeps_names_and_labels_together(tmp_path):
    write_images(tmp_path, "a/1.png", "b/1.png", "c/1.png")
    listing = find_images(tmp_path).train
    assert list(labels_of(listing.subset([2, 0])).items()) == [("c/1.png", "c"), ("a/1.png", "a")]
    assert listing.subset(listing.labels == 1).names[:] == ["b/1.png"]
    assert pixels_of(load_images(listing.subset([]), TINY)).shape == (0, 3, 8, 8)


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        ("notes.txt", "absent", "absent does not exist"),
        ("notes.txt", ".", "no images in"),
        ("scan.dcm", ".", "only files such as 'scan.dcm'. DICOM is not read. Convert"),
        ("photos.zip", ".", "unpack photos.zip"),
        ("photos.zip", "photos.zip", "is an archive"),
        ("labels.csv", "labels.csv", "labels="),
    ],
)
def test_a_path_without_images_says_what_it_holds(tmp_path, file, given, message):
    (tmp_path / file).write_text("x")
    with pytest.raises(InputError, match=message):
        find_images(tmp_path / given)


@pytest.mark.parametrize(("tops", "classes"), [(("train", "test"), ()), (("cat", "dog"), ("cat", "dog"))])
def test_masks_beside_images_are_left_out_and_counted(tmp_path, tops, classes):
    write_images(tmp_path, *(f"{top}/{kind}/1.png" for top in tops for kind in ("images", "Masks")))
    catalog = find_images(tmp_path)
    assert [name for each in catalog.splits.values() for name in each.names] == [
        f"{top}/images/1.png" for top in tops
    ]
    assert catalog.classes == classes
    assert "left out 2 in folders of masks" in catalog.layout
    assert sum(map(len, find_images(tmp_path, rules=Format1Folders()).splits.values())) == 4


def test_a_mask_can_be_a_class(tmp_path):
    write_images(tmp_path, "mask/1.png", "no_mask/1.png")
    assert find_images(tmp_path).classes == ("mask", "no_mask")


def test_folders_that_are_not_classes_are_pointed_out_and_can_be_dropped(tmp_path, caplog):
    write_images(tmp_path, "patient_01/a.png", "patient_02/a.png")
    say_classes(find_images(tmp_path))
    assert "'patient_01' are being used as classes. If they are not, pass no_labels=True" in caplog.text
    assert find_images(tmp_path, no_labels=True).layout == "folders: 2 images, no labels"


def test_nesting_past_the_limit_is_refused(tmp_path):
    write_images(tmp_path, "d/" * 101 + "a.png")
    with pytest.raises(InputError, match="nested more than 100 deep under d/d/d/"):
        find_images(tmp_path)
