import shutil
import tarfile

import numpy as np
import pytest

from aet_ext._support.errors import InputError
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import labels_of, write_images

TRAIN = ["n01440764/n01440764_18.JPEG", "n02119789/n02119789_7.JPEG"]
VALIDATION = {
    "ILSVRC2012_val_00000001.JPEG": "n02119789",
    "ILSVRC2012_val_00000002.JPEG": "n01440764",
    "ILSVRC2012_val_00000003.JPEG": "n01440764",
}


def write_devkit(root):
    data = root / "ILSVRC2012_devkit_t12/data"
    data.mkdir(parents=True)
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    synsets = [(1, "n02119789", "kit fox", "a fox", 0), (2, "n01440764", "tench", "a fish", 0)]
    pytest.importorskip("scipy.io").savemat(
        data / "meta.mat", {"synsets": np.array(synsets, fields)[:, None]}
    )
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n2\n")
    return data.parent


def check(root):
    catalog = find_images(root)
    assert catalog.layout.startswith("ImageNet: 2 classes, 2 train + 3 val images")
    assert catalog.train.labels.tolist() == [0, 1]
    assert list(labels_of(catalog.val).values()) == list(VALIDATION.values())
    return catalog


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("prefix", ["", "ILSVRC2012_img_"])
def test_the_flat_validation_folder_is_labelled_from_the_devkit(tmp_path, packed, prefix):
    write_images(tmp_path / f"{prefix}train", *TRAIN)
    write_images(tmp_path / f"{prefix}val", *VALIDATION)
    assert "need ILSVRC2012_devkit_t12" in find_images(tmp_path).layout
    devkit = write_devkit(tmp_path)
    if packed:
        with tarfile.open(f"{devkit}.tar.gz", "w:gz") as archive:
            archive.add(devkit, devkit.name)
        shutil.rmtree(devkit)
    check(tmp_path)
    assert labels_of(find_images(tmp_path / f"{prefix}val").train) == VALIDATION
    write_images(tmp_path / f"{prefix}val", "ILSVRC2012_val_00000004.JPEG")
    with pytest.raises(InputError, match="do not cover ILSVRC2012_val_00000004"):
        find_images(tmp_path)


def test_kaggles_copy(tmp_path):
    images = tmp_path / "ILSVRC/Data/CLS-LOC"
    write_images(images / "train", *TRAIN)
    write_images(images / "val", *VALIDATION)
    write_images(images / "test", "ILSVRC2012_test_00000001.JPEG")
    rows = [f"{name[:-5]},{label} 1 2 3 4 {label} 5 6 7 8 " for name, label in reversed(VALIDATION.items())]
    (tmp_path / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    assert check(tmp_path).test is None
    check(images)


def test_the_labels_are_found_from_a_relative_path_however_deep_the_images(tmp_path, monkeypatch):
    write_images(tmp_path / "a/b/c/d/e/train", *TRAIN)
    write_images(tmp_path / "a/b/c/d/e/val", *VALIDATION)
    write_devkit(tmp_path)
    monkeypatch.chdir(tmp_path)
    check(".")
