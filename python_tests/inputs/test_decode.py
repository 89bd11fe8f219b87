import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, JpegImagePlugin

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import TINY, noise, pixels_of, view

# What a camera stores for an upright scene, from the EXIF standard's "0th row, 0th column" table.
STORED = {
    1: lambda scene: scene,
    2: lambda scene: scene[:, ::-1],
    3: lambda scene: scene[::-1, ::-1],
    4: lambda scene: scene[::-1],
    5: lambda scene: scene.swapaxes(0, 1),
    6: lambda scene: np.rot90(scene),
    7: lambda scene: scene[::-1, ::-1].swapaxes(0, 1),
    8: lambda scene: np.rot90(scene, -1),
}
BLOCKS = noise(2, 3, 3).repeat(16, 0).repeat(16, 1)


def write_png(path, width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    )


def levels(channels):
    """Noise that spans 0 to 255, so that stretching any multiple of it gives it back."""
    picture = noise(6, 7, channels)
    picture[0, 0], picture[0, 1] = 0, 255
    return picture


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF"])
def test_files_are_read_by_content(tmp_path, kind):
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {})
    Image.fromarray(BLOCKS).save(tmp_path / "a.jpg", kind, **options)
    assert abs(view(tmp_path) - BLOCKS).max() <= (2 if kind == "JPEG" else 0)


@pytest.mark.parametrize("turn", STORED)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "lzw.tif", "deep.tif"])
def test_exif_orientation_comes_out_upright(tmp_path, name, turn):
    scene = BLOCKS.copy()
    scene[:16, :16], scene[:16, 16:32] = 0, 255
    stored = STORED[turn](scene)
    if name == "deep.tif":
        tags = [(274, "H", 1, turn)]
        tifffile.imwrite(tmp_path / name, stored.astype(np.uint16) * 16, photometric="rgb", extratags=tags)
    else:
        exif = Image.Exif()
        exif[274] = turn
        options = {
            "a.jpg": {"quality": 100, "subsampling": 0},
            "a.webp": {"lossless": True},
            "lzw.tif": {"compression": "tiff_lzw"},
        }
        Image.fromarray(stored).save(tmp_path / name, exif=exif, **options.get(name, {}))
    assert abs(view(tmp_path) - scene).max() <= 2


@pytest.mark.slow
def test_heic_is_read_upright_with_the_extra_and_names_it_without(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(STORED[6](BLOCKS)).save(tmp_path / "a.HEIC", exif=exif.tobytes(), quality=-1, chroma=444)
    assert abs(view(tmp_path) - BLOCKS).max() <= 3
    script = (
        "import sys; sys.modules['pillow_heif'] = None\n"
        "from aet_ext.images import survey; from aet_ext.inputs.discover import find_images\n"
        "survey(find_images(sys.argv[1]).train)"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "a.HEIC is HEIC, which needs the heic extra: pip install pillow-heif" in result.stderr


def test_mixed_modes_show_a_viewers_colours_with_alpha_over_white(tmp_path):
    palette = Image.new("P", (8, 8), 1)
    palette.putpalette([0, 0, 0, 10, 200, 30])
    cases = {
        "1bit.png": (Image.new("1", (8, 8), 1), {}, (255, 255, 255)),
        "alpha.png": (Image.new("RGBA", (8, 8), (200, 0, 100, 51)), {}, (244, 204, 224)),
        "alpha.tif": (Image.new("RGBA", (8, 8), (200, 0, 100, 51)), {}, (244, 204, 224)),
        "cmyk.jpg": (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), {}, (0, 255, 255)),
        "cmyk.tif": (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {}, (255, 0, 0)),
        "grey-alpha.png": (Image.new("LA", (8, 8), (0, 51)), {}, (204, 204, 204)),
        "grey.png": (Image.new("L", (8, 8), 77), {}, (77, 77, 77)),
        "keyed.png": (Image.new("RGB", (8, 8), (1, 2, 3)), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        "palette-clear.png": (palette, {"transparency": 1}, (255, 255, 255)),
        "palette.gif": (palette, {}, (10, 200, 30)),
    }
    for name, (image, options, _) in cases.items():
        image.save(tmp_path / name, **options)
    images = load_images(find_images(tmp_path).train, TINY)
    colours = dict(zip(images.names, map(tuple, pixels_of(images)[:, :, 4, 4].tolist()), strict=True))
    assert colours == {name: colour for name, (_, _, colour) in cases.items()}


def test_a_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.new("RGB", (8, 8), (200, 90, 20)).save(tmp_path / "a.png", icc_profile=swapped)
    assert abs(view(tmp_path) - (20, 90, 200)).max() <= 1


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u1", 1, 0),
        ("u2", 257, 0),
        ("u2", 16, 0),
        (">u2", 4, 30_000),
        ("i2", 8, -1000),
        ("f4", 1 / 255, 0),
        ("f8", 1e-9, 0),
    ],
)
def test_format_1_stretches_deep_tiffs_and_undeclared_channels_are_data(
    tmp_path, channels, dtype, gain, offset
):
    picture = levels(channels)
    samples = (picture.astype(float) * gain + offset).astype(dtype).squeeze()
    layout = {"photometric": "rgb" if channels >= 3 else "minisblack"}
    if channels in (2, 4):
        layout |= {"extrasamples": ["unspecified"], "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", samples, **layout)
    assert (view(tmp_path, stretch=True) == picture).all()


def test_a_tiff_with_its_channels_apart(tmp_path):
    picture = levels(4)
    planes = picture.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="minisblack", planarconfig="separate")
    assert (view(tmp_path, stretch=True) == picture).all()


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_imagej_keeps_channels_as_pages(tmp_path, channels):
    picture = levels(channels)
    planes = picture.transpose(2, 0, 1).astype(np.uint16) * 16
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "CYX"})
    assert (view(tmp_path, stretch=True) == picture).all()


def test_a_stack_of_slices_is_refused_not_cut_to_its_first(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 8, 8), imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(InputError, match=r"a\.tif is a stack"):
        view(tmp_path)


@pytest.mark.parametrize(("colour_type", "channels", "alpha"), [(0, 1, 0), (4, 1, 1), (2, 3, 0), (6, 3, 1)])
def test_twelve_bits_in_a_16_bit_png_are_not_flattened_to_black(tmp_path, colour_type, channels, alpha):
    picture = levels(channels)
    samples = np.dstack([picture.astype(int) * 15, np.full((6, 7, alpha), 65535)])
    if alpha:
        samples[5, 6, -1], picture[5, 6] = 0, 255
    write_png(tmp_path / "a.png", 7, 6, 16, colour_type, [row.astype(">u2").tobytes() for row in samples])
    assert (view(tmp_path, stretch=True) == picture).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_opencvs_deep_colour_files(tmp_path, name):
    cv2 = pytest.importorskip("cv2")
    pytest.importorskip("imagecodecs")
    picture = levels(3)
    cv2.imwrite(str(tmp_path / name), picture[..., ::-1].astype(np.uint16) * 15)
    assert (view(tmp_path, stretch=True) == picture).all()


def test_a_deep_image_of_one_value_keeps_its_shade(tmp_path):
    Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)).save(tmp_path / "a.png")
    assert (view(tmp_path, stretch=True) == 128).all()


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros((8, 8), np.complex64), "holds complex64"),
        (noise(8, 8, 13), "has 13 channels"),
        (noise(8, 8, 2), "has 2 channels where 3 are expected"),
    ],
)
def test_unusable_samples_are_refused(tmp_path, samples, message):
    layout = {"planarconfig": "contig"} if samples.ndim == 3 else {}
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="minisblack", **layout)
    with pytest.raises(InputError, match=rf"a\.tif {message}"):
        view(tmp_path, TINY)


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path, side):
    write_png(tmp_path / "huge.png", side, side, 8, 0, [])
    with pytest.raises(InputError, match=r"huge\.png is .*past the limit of 250 megapixels"):
        view(tmp_path, TINY)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photograph_is_within_the_limit(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    assert (view(tmp_path, TINY) == 90).all()


@pytest.mark.parametrize("seed", range(12))
def test_resizing_matches_torchs_antialiased_resize_and_central_cut(tmp_path, seed):
    height, width, wanted_height, wanted_width = np.random.default_rng(seed).integers(5, 60, 4).tolist()
    picture = noise(height, width, 3, seed=seed)
    Image.fromarray(picture).save(tmp_path / "a.png")
    scale = max(wanted_height / height, wanted_width / width)
    size = (round(height * scale), round(width * scale))
    batch = torch.tensor(picture).permute(2, 0, 1)[None].double()
    scaled = torch.nn.functional.interpolate(batch, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0)
    top, left = (size[0] - wanted_height) // 2, (size[1] - wanted_width) // 2
    expected = scaled[top : top + wanted_height, left : left + wanted_width].numpy()
    assert abs(view(tmp_path, ImageFormat(wanted_height, wanted_width, 3)) - expected).max() < 1.1


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path, monkeypatch):
    photograph = Image.fromarray(noise(6, 8, 3)).resize((1600, 1200), Image.Resampling.BICUBIC)
    photograph.save(tmp_path / "a.png", compress_level=1)
    photograph.save(tmp_path / "a.jpg", quality=95)
    sizes, load = set(), JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda self: sizes.add(self.size) or load(self)
    )
    format = ImageFormat(48, 48, 3)
    assert abs(view(tmp_path / "a.jpg", format) - view(tmp_path / "a.png", format)).max() <= 4
    assert sizes == {(200, 150)}


def test_a_window_without_resizing(tmp_path):
    picture = noise(10, 13, 3)
    Image.fromarray(picture).save(tmp_path / "a.png")
    assert (view(tmp_path, ImageFormat(6, 8, 3, resize=False)) == picture[2:8, 2:10]).all()
    with pytest.raises(InputError, match=r"a\.png is 10x13, smaller than the 11x8 window"):
        view(tmp_path, ImageFormat(11, 8, 3, resize=False))
