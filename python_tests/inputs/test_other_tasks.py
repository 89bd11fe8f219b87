import numpy as np
import pytest
from PIL import Image

from aet_ext._support.errors import InputError
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.other_tasks import refuse_other_tasks
from python_tests.inputs.samples import noise, numbered, write_images


def refusal(*arguments, **options):
    try:
        refuse_other_tasks(Inputs(Given(*arguments, **options)))
    except InputError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("image", "mask", "level"),
    [
        ("{}.bmp", "{}.png", 255),
        ("{}.png", "{}_mask.jpg", 255),
        ("a/{}.png", "a/{}_nuclei.tif", 1),
        ("img_{}.png", "Mask_{}.png", 3),
        ("raw/{}.jpg", "SegmentationClass/{}.png", 128),
    ],
)
def test_masks_among_the_images_are_refused(tmp_path, image, mask, level):
    for number in range(4):
        write_images(tmp_path, image.format(number), size=(48, 48))
        marked = np.zeros((48, 48), np.uint8)
        marked[5 : 5 + 9 * number, 11:30] = level
        (path := tmp_path / mask.format(number)).parent.mkdir(exist_ok=True)
        Image.fromarray(marked).save(path)
    assert f"{mask.format(3)!r} looks like the mask of {image.format(3)!r}" in refusal(tmp_path)
    assert "give their folder with masks" in refusal(tmp_path) and not refusal(tmp_path, as_given=True)


def test_photographs_with_the_names_of_masks_are_images(tmp_path):
    write_images(tmp_path, "mask/1.png", "no_mask/1.png", "mask/2.jpg", "mask/2.png")
    assert not refusal(tmp_path)


@pytest.mark.parametrize(
    ("header", "values", "refused"),
    [
        ("label", [311.5 + 7.25 * row for row in range(48)], True),
        ("label", [300 + 7 * row for row in range(48)], True),
        ("label", [f'"{row},5 mm"' for row in range(48)], True),
        ("age", [18 + row % 12 for row in range(48)], True),
        ("label", [row % 10 / 2 for row in range(48)], False),
        ("label", [row % 40 for row in range(48)], False),
        ("label", [1000 + 37 * (row % 12) for row in range(48)], False),
    ],
)
def test_measurements_are_told_from_numbered_classes(tmp_path, header, values, refused):
    write_images(tmp_path, *numbered(48))
    rows = (f"{name},{value}" for name, value in zip(numbered(48), values, strict=True))
    (table := tmp_path / "t.csv").write_text("\n".join([f"path,{header}", *rows]))
    assert ("look like measurements" in refusal(tmp_path, table)) == refused
    assert not refusal(tmp_path, table, as_given=True)


def test_one_huge_scene_is_refused(tmp_path):
    Image.new("L", (1500, 1000)).save(tmp_path / "scene.png")
    assert "is 1000x1500, and looks like one whole scene" in refusal(tmp_path)
    assert "pass masks" in refusal(tmp_path) and not refusal(tmp_path, masks="masks")
    assert not refusal(noise(1, 32, 32, 3))
