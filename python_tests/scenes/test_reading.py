import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from aet_ext import InputError
from aet_ext.images import (
    ImageFormat,
    ValueRange,
    load_images,
    measure_background,
    measure_range,
    open_scenes,
    recent,
    survey,
)
from aet_ext.images.decode import large
from aet_ext.images.windows import Window
from python_tests.scenes.samples import COLOUR, GREY, UTM, geotiff, listed, noise, scene_of

H, W = 45, 70


def deep(channels, no_data=None, **more):
    ends = ValueRange((0,) * channels, (4000,) * channels, (1000,) * channels, "uint16", no_data)
    return ImageFormat(8, 8, channels, range=ends, **more)


def assert_as_for_a_classifier(image, format):
    scene = scene_of(image, format)
    images = load_images(listed([image]), replace(format, height=scene.height, width=scene.width))
    expected = images.read([0])[0].numpy() / (1 if format.range else 255)
    assert scene.digest() == images.digests()[0]
    rng = np.random.default_rng(0)
    whole = Window(0, 0, scene.height, scene.width)
    for window in (whole, *(Window(*rng.integers(1, 40, 4).tolist()).clipped(whole) for _ in range(4))):
        pixels = scene.read(window)[0]
        assert pixels.dtype == np.float32
        np.testing.assert_allclose(pixels, expected[:, *window.slices], atol=1e-5)


RGB, BANDS = noise(H, W, 3), noise(5, H, W, dtype=np.uint16)
PLANES = {"photometric": "minisblack", "planarconfig": "separate"}
TIFFS = {
    "plain": (RGB, COLOUR, {}),
    "turned grey": (RGB, GREY, {"compression": "packbits"}),
    "one band": (RGB, ImageFormat(8, 8, 1, bands=(2,), band_count=3), {}),
    "strips": (RGB, COLOUR, {"compression": "lzw", "rowsperstrip": 7, "predictor": True}),
    "jpeg tiles": (RGB, COLOUR, {"compression": "jpeg", "tile": (16, 32)}),
    "plain tiles": (RGB[..., 0], COLOUR, {"tile": (16, 16)}),
    "alpha": (noise(H, W, 4), replace(COLOUR, background=0), {"extrasamples": [2], "tile": (32, 16)}),
    "one bit": (RGB[..., 0] > 99, GREY, {"rowsperstrip": 4}),
    "palette": (RGB[..., 0], COLOUR, {"colormap": noise(3, 256, dtype=np.uint16) * 16}),
    "big-endian planes": (BANDS, deep(5), PLANES | {"byteorder": ">"}),
    "tiled planes": (
        BANDS,
        deep(2, bands=(5, 2), band_count=5),
        PLANES | {"tile": (16, 16), "compression": "zstd"},
    ),
    "imagej": (BANDS, deep(5), {"imagej": True, "metadata": {"axes": "CYX"}, "truncate": True}),
    "ome": (BANDS, deep(5), {"ome": True, "metadata": {"axes": "CYX"}, "compression": "zlib"}),
    "float": (BANDS[0].astype("f4"), deep(1), {"compression": "zlib", "predictor": True, "rowsperstrip": 9}),
    "deep as viewed": (BANDS[0] * 16, COLOUR, {}),
    **{f"turn {n}": (RGB, COLOUR, {"tile": (16, 16), "extratags": [(274, "H", 1, n)]}) for n in range(2, 9)},
}


@pytest.mark.parametrize("kind", TIFFS)
def test_any_window_of_a_tiff_has_a_classifiers_values(tmp_path, either_way, kind):
    values, format, options = TIFFS[kind]
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_as_for_a_classifier(tmp_path / "a.tif", format)


def test_so_have_other_files_arrays_and_pillow_images(tmp_path, either_way):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(BANDS[0]).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", BANDS.transpose(1, 2, 0))
    assert_as_for_a_classifier(tmp_path / "a.jpg", COLOUR)
    assert_as_for_a_classifier(tmp_path / "a.png", deep(1))
    assert_as_for_a_classifier(tmp_path / "a.npy", deep(5))
    assert_as_for_a_classifier(RGB / 255, COLOUR)
    assert_as_for_a_classifier(Image.fromarray(RGB).quantize(9), COLOUR)


@pytest.mark.parametrize(
    "kind", ["8 bits", "16 bits", "NaN", "mask", "mask beside", "alpha", "sparse", "aux"]
)
def test_no_data_is_where_gdal_sees_it(tmp_path, either_way, kind):
    path, gone = tmp_path / "a.tif", np.zeros((H, W), bool)
    gone[:16, 16:40] = True
    values = noise(3, H, W, dtype={"16 bits": np.uint16, "NaN": np.float32}.get(kind, np.uint8))
    format = COLOUR if values.dtype == np.uint8 else deep(3)
    if "mask" in kind:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "mask"):
            geotiff(path, values, ~gone, compress="deflate")
    elif kind == "alpha":
        geotiff(path, np.concatenate([values, ~gone[None] * np.uint8(255)]), alpha="yes", photometric="rgb")
    else:
        values[:, gone] = values[0, 30, 30] = no_data = np.nan if kind == "NaN" else 0
        tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": kind == "sparse"}
        geotiff(path, values, nodata=no_data, **tiles, profile="BASELINE" if kind == "aux" else "GDALGeoTIFF")
    with rasterio.open(path) as dataset:
        assert ((dataset.dataset_mask() == 0) == gone).all()
    scene = scene_of(path, format)
    assert (scene.read()[1] == ~gone).all()
    assert (scene.read(Window(10, 20, 9, 30))[1] == ~gone[10:19, 20:50]).all()
    assert scene.read(Window(20, 0, 25, 70))[1] is None


def test_full_transparency_and_a_runs_own_no_data_value_count_too():
    values = noise(H, W, 4)
    values[:5, :, 3] = 0
    assert (scene_of(Image.fromarray(values)).read()[1] == (values[..., 3] > 0)).all()
    assert scene_of(Image.fromarray(values), ImageFormat(8, 8, 4)).read()[1] is None
    keyed = Image.fromarray(values[..., 3]).convert("P")
    keyed.info["transparency"] = 0
    assert (scene_of(keyed).read()[1] == (values[..., 3] > 0)).all()
    pixels, has_data = scene_of(values[..., 3].astype(np.uint16), deep(1, no_data=0)).read()
    assert (has_data == (values[..., 3] > 0)).all() and (pixels[0, :5] == 0.25).all()


def test_bad_images_and_remarks_are_told_in_a_classifiers_words(tmp_path, either_way, caplog):
    Image.fromarray(RGB).save(tmp_path / "b.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "b.png").read_bytes()[:-900])
    tifffile.imwrite(tmp_path / "c.tif", BANDS, **PLANES)
    tifffile.imwrite(tmp_path / "d.tif", BANDS[0])
    said = []
    for read in (load_images, open_scenes):
        with pytest.raises(InputError, match="2 of 4 images") as error:
            read(listed(tmp_path), ImageFormat(H, W, 1))
        caplog.clear()
        scenes = read(listed(tmp_path), ImageFormat(H, W, 1), skip_bad=True)
        said.append([str(error.value), *caplog.messages])
    assert said[0] == said[1] and len(said[0]) == 4
    assert [(scene.name, scene.position) for scene in scenes] == [("b.png", 1), ("d.tif", 3)]


def test_one_damaged_tile_of_a_large_file_is_found_at_the_start(tmp_path, by_windows, monkeypatch):
    monkeypatch.setattr(large, "_SAMPLED_VALUES", 32**2)
    tifffile.imwrite(path := tmp_path / "a.tif", noise(16, 1600), tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[3])
        file.write(bytes(20))
    with pytest.raises(InputError, match=r"a\.tif cannot be read"):
        scene_of(path)


def test_a_file_that_changes_is_noticed(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    scene = scene_of(tmp_path / "a.png")
    Image.fromarray(RGB[:20]).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="has changed"):
        scene.read()


def test_threads_share_a_cache_that_stays_small_and_unspoilt(tmp_path, either_way, monkeypatch):
    monkeypatch.setattr(recent, "MOST_BYTES", 30_000)
    for number in range(6):
        tifffile.imwrite(tmp_path / f"{number}.tif", RGB + number, tile=(16, 16))
    scenes = open_scenes(listed(tmp_path), COLOUR)

    def is_right(scene):
        scene.read()[0][:] = 0
        return ((scene.read()[0] * 255).round() == RGB.transpose(2, 0, 1) + scene.position).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, scenes * 4))
    assert 0 < recent._recent(recent.os.getpid()).size <= 30_000


@pytest.mark.parametrize("side", [1, 30, 110, 900])
def test_a_thumbnail_is_the_image_shrunk(either_way, side):
    y, x = np.mgrid[:601, :333]
    image = Image.fromarray((127 + 60 * np.sin(y / 90) + 60 * np.cos(x / 70)).astype(np.uint8))
    (found,) = scene_of(np.asarray(image), GREY).thumbnail(side)
    assert max(found.shape) == min(side, 601) and found.dtype == np.float32
    expected = np.asarray(image.resize(found.shape[::-1], Image.Resampling.BILINEAR)) / 255
    np.testing.assert_allclose(found, expected, atol=0.03)


@pytest.mark.slow
def test_a_scene_past_the_pixel_limit_is_measured_and_read_in_little_memory(tmp_path):
    path, patch = tmp_path / "a.tif", noise(4, 2048, 2048, dtype=np.uint16)
    patch[3] = 65535
    options = {"tiled": True, "sparse_ok": True, "photometric": "rgb", "alpha": "yes", "nodata": 0}
    with rasterio.open(path, "w", "GTiff", 30_000, 20_000, 4, dtype="uint16", **UTM | options) as file:
        file.write(patch, window=((0, 2048), (0, 2048)))
    tracemalloc.start()
    try:
        found = survey(listed(path))
        assert (found.height, found.width, found.deep) == (20_000, 30_000, True)
        ends = measure_range(listed(path), COLOUR)
        assert (ends.low, ends.high, ends.no_data) == ((1,) * 3, (3999,) * 3, 0)
        assert measure_background(listed(path), replace(COLOUR, range=ends)) in (0, 128, 255)
        pixels, has_data = scene_of(path, deep(3)).read(Window(2000, 0, 100, 30_000))
        assert tracemalloc.get_traced_memory()[1] < 800e6  # Its values take 4.8 GB.
    finally:
        tracemalloc.stop()
    assert has_data.sum() == 48 * 2048
    np.testing.assert_allclose(pixels[:, :48, :2048], patch[:3, 2000:] / 4000, atol=1e-6)
    with pytest.raises(InputError, match="past the limit of 250 megapixels"):
        load_images(listed(path), COLOUR)
