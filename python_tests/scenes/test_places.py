import numpy as np
import pytest
import rasterio.shutil
import tifffile
from PIL import Image
from rasterio import Affine

from aet_ext import InputError
from python_tests.scenes.samples import GREY, UTM, geotiff, noise, scene_of

VALUES = noise(1, 20, 30)


def about(size):
    return size and (pytest.approx(size[0], rel=1e-3), pytest.approx(size[1], rel=1e-3), size[2])


@pytest.mark.parametrize(
    ("crs", "transform", "expected"),
    [
        (*UTM.values(), (10, 10, "m")),
        (UTM["crs"], UTM["transform"] * Affine.rotation(30) * Affine.scale(1, 2), (10, 20, "m")),
        ("EPSG:2263", Affine(2, 0, 1e6, 0, -2, 2e5), (2, 2, "ftUS")),
        # At 60 degrees north, a degree of longitude is 55,800 m and one of latitude 111,412 m.
        ("EPSG:4326", Affine(1e-4, 0, 10, 0, -1e-4, 60), (5.580, 11.141, "m")),
        ("EPSG:3857", Affine(10, 0, 0, 0, -10, 8_399_738), (5.013, 5.004, "m")),
        ("EPSG:4326", Affine(3, 0, 0, 0, -3, 70), None),
        (None, UTM["transform"], None),
    ],
)
def test_a_maps_pixel_has_its_size_on_the_ground(tmp_path, crs, transform, expected):
    scene = scene_of(geotiff(tmp_path / "a.tif", VALUES, crs=crs, transform=transform), GREY)
    assert scene.georeference.transform.almost_equals(transform)
    assert scene.pixel_size == about(expected)


def imagej(unit, x, y):
    return {"imagej": True, "resolution": (x, y), "metadata": {"unit": unit}}


def ome(x, y, **units):
    return {"ome": True, "metadata": {"PhysicalSizeX": x, "PhysicalSizeY": y, **units}}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (ome(0.65, 0.5), (0.65, 0.5, "um")),
        (ome(120, 0.12, PhysicalSizeXUnit="nm"), (120, 120, "nm")),
        (imagej("micron", 4, 2), (0.25, 0.5, "um")),
        (imagej("\\u00B5m", 4, 2) | {"extratags": [(274, "H", 1, 6)]}, (0.5, 0.25, "um")),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, (0.5, 0.5, "um")),
        ({"resolution": (25_400, 25_400), "resolutionunit": "inch"}, (1, 1, "um")),
        ({}, None),
        ({"ome": True}, None),
        (ome(352.7778, 352.7778), None),
        (imagej("pixel", 1, 1), None),
        (imagej("inch", 300, 300), None),
        *(({"resolution": (n, n), "resolutionunit": "inch"}, None) for n in (1, 72, 220, 300, 2400)),
        *(({"resolution": (n, n), "resolutionunit": "centimeter"}, None) for n in (1, 28.35, 72, 118.11)),
    ],
)
def test_a_microscopes_calibration_counts_and_a_printers_does_not(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[0], **options)
    scene = scene_of(tmp_path / "a.tif", GREY)
    assert scene.pixel_size == about(expected) and scene.georeference is None


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_world_file_places_the_pixels_as_they_are_stored(tmp_path, turn):
    values, exif = np.zeros((20, 30), np.uint8), Image.Exif()
    values[3, 7], exif[274] = 255, turn
    Image.fromarray(values).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "a.pgw").write_text("2\n0\n0\n-2\n100\n900\n")
    scene = scene_of(tmp_path / "a.png", GREY)
    ((y, x),) = np.argwhere(scene.read()[0][0])
    assert scene.georeference.transform * (x + 0.5, y + 0.5) == (100 + 2 * 7, 900 - 2 * 3)


@pytest.mark.parametrize(("name", "driver"), [("a.jp2", "JP2OpenJPEG"), ("a.png", "PNG"), ("a.JPG", "JPEG")])
def test_gdals_other_formats_keep_their_place(tmp_path, name, driver):
    with rasterio.open(tmp_path / name, "w", driver, 30, 20, 1, dtype="uint8", **UTM) as file:
        file.write(VALUES)
    scene = scene_of(tmp_path / name, GREY)
    assert (scene.georeference.crs, scene.georeference.transform) == tuple(UTM.values())
    assert scene.pixel_size == (10, 10, "m")


def test_a_vrt_is_no_image_whatever_its_name(tmp_path):
    rasterio.shutil.copy(geotiff(tmp_path / "a.tif", VALUES), tmp_path / "b.tif", driver="VRT")
    with pytest.raises(InputError, match="not an image in a known format"):
        scene_of(tmp_path / "b.tif", GREY)
