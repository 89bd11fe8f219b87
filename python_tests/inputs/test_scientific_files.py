import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, Survey, ValueRange, load_images, survey
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import labels_of, noise, pixels_of, view

DEEP = np.random.default_rng(0).integers(0, 1024, (16, 24, 13), np.uint16)


def values(path):
    """One file's own 16-bit values, as H x W x C."""
    listing = find_images(path).train
    found = survey(listing)
    assert found.deep
    whole = ValueRange(*((value,) * found.channels for value in (0, 65535, 0)), "uint16")
    images = load_images(listing, ImageFormat(found.height, found.width, found.channels, range=whole))
    return np.rint(pixels_of(images)[0].transpose(1, 2, 0) * 65535)


@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True, "byteorder": ">"},
        {"tile": (16, 16), "compression": "zstd"},
        {"compression": "lzw", "predictor": True},
        {"compression": "lerc"},
        {"compression": "webp", "compressionargs": {"lossless": True}},
        {"compression": "jpeg2000", "compressionargs": {"level": 0}},
    ],
    ids=str,
)
def test_any_compression_and_byte_order(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", noise(32, 32, 3), **options)
    assert (view(tmp_path) == noise(32, 32, 3)).all()


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *((mode, "raw") for mode in ("1", "L", "P", "CMYK", "LAB")),
        ("1", "group4"),
        ("YCbCr", "tiff_lzw"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
    ],
)
def test_everyday_tiffs_look_as_pillow_shows_them(tmp_path, mode, compression):
    Image.fromarray(noise(16, 24, 3)).convert(mode).save(tmp_path / "a.tif", compression=compression)
    assert abs(view(tmp_path) - np.asarray(Image.open(tmp_path / "a.tif").convert("RGB"))).max() <= 1


@pytest.mark.parametrize(
    ("picture", "options"),
    [
        (noise(32, 32, 3), {}),
        (noise(32, 32, 3), {"tile": (16, 16)}),
        (noise(32, 32, 3), {"compression": "lzw"}),
        (noise(32, 32, 3), {"compression": "jpeg"}),
        (noise(5, 32, 32), {"imagej": True, "metadata": {"axes": "CYX"}}),
        (noise(5, 32, 32), {"ome": True, "metadata": {"axes": "CYX"}}),
        (noise(5, 32, 32), {"imagej": True, "truncate": True, "metadata": {"axes": "CYX"}}),
        (noise(5, 32, 32), {"truncate": True, "metadata": {"axes": "CYX"}}),
    ],
    ids=["plain", "tiles", "lzw", "jpeg", "imagej", "ome", "imagej with one page", "shaped with one page"],
)
def test_a_truncated_tiff_is_refused(tmp_path, picture, options):
    tifffile.imwrite(path := tmp_path / "a.tif", picture, **options)
    view(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"a\.tif is truncated"):
        view(path)


def test_an_overstated_strip_and_absent_tiles_are_not_truncation(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(32, 32, 3))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["StripByteCounts"].overwrite(60_000)
    assert (view(tmp_path / "a.tif") == noise(32, 32, 3)).all()
    tiles = iter([b""] * 4)
    tifffile.imwrite(tmp_path / "b.tif", tiles, shape=(32, 32), dtype="u1", tile=(16, 16), compression="zlib")
    assert not view(tmp_path / "b.tif").any()


def test_a_turned_palette_tiff_has_its_upright_shape(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(noise(24, 64, 3)).convert("P").save(tmp_path / "a.tif", exif=exif)
    assert survey(find_images(tmp_path).train) == Survey(64, 24, 3)


@pytest.mark.parametrize("kind", ["contig", "separate", "imagej", "ome", "npy", "npy planes"])
def test_thirteen_bands(tmp_path, kind):
    picture = np.tile(DEEP, (3, 2, 1))
    planes = picture.transpose(2, 0, 1)
    if kind.startswith("npy"):
        for name in ("ant/x1_y2.npy", "bee/x1_y3.npy"):
            (tmp_path / name).parent.mkdir()
            np.save(tmp_path / name, picture if kind == "npy" else planes)
        assert labels_of(find_images(tmp_path).train) == {"ant/x1_y2.npy": "ant", "bee/x1_y3.npy": "bee"}
    elif kind in ("imagej", "ome"):
        tifffile.imwrite(tmp_path / "a.tif", planes, metadata={"axes": "CYX"}, **{kind: True})
    else:
        given = picture if kind == "contig" else planes
        tifffile.imwrite(tmp_path / "a.tif", given, photometric="minisblack", planarconfig=kind)
    assert np.array_equal(values(tmp_path), picture)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", ["png", "ppm", "jp2", "tif"])
def test_deep_files_keep_their_own_values(tmp_path, suffix, channels):
    picture, path = np.ascontiguousarray(DEEP[..., :channels]), tmp_path / f"a.{suffix}"
    if suffix == "ppm":
        path.write_bytes(b"P%d 24 16 1023\n" % (5 + channels // 3) + picture.astype(">u2").tobytes())
    elif suffix == "jp2":
        path.write_bytes(imagecodecs.jpeg2k_encode(picture.squeeze(), level=0, codecformat="jp2"))
    else:
        pytest.importorskip("cv2").imwrite(str(path), picture[..., ::-1])
    assert np.array_equal(values(tmp_path), picture)


def test_a_profile_applies_to_sixteen_bits_as_to_eight(tmp_path):
    primaries = (0.64, 0.33, 1.0, 0.3, 0.6, 1.0, 0.15, 0.06, 1.0)
    linear = imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329, 1.0), primaries=primaries, gamma=1.0)
    tifffile.imwrite(tmp_path / "a.tif", np.full((8, 8, 3), 32768, np.uint16), iccprofile=linear)
    assert abs(values(tmp_path) / 65535 - (1.055 * 0.5 ** (1 / 2.4) - 0.055)).max() < 1e-3


def test_a_fourth_channel_that_is_never_opaque_is_data(tmp_path, caplog):
    tifffile.imwrite(tmp_path / "deep.tif", DEEP[..., :4])
    assert np.array_equal(values(tmp_path / "deep.tif"), DEEP[..., :4])
    assert "it is read as data" in caplog.text
    picture = noise(8, 8, 4) // 2
    tifffile.imwrite(tmp_path / "aerial.tif", picture)
    assert np.array_equal(view(tmp_path / "aerial.tif"), picture)
    Image.fromarray(picture).save(tmp_path / "a.png")
    assert view(tmp_path / "a.png").shape == (8, 8, 3)
    assert "almost nowhere opaque" in caplog.text and "channels=[1, 2, 3, 4]" in caplog.text
    assert np.array_equal(view(tmp_path / "a.png", ImageFormat(8, 8, 4)), picture)


@pytest.mark.parametrize("declared", [False, True])
def test_a_thumbnail_is_passed_over(tmp_path, caplog, declared):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(noise(5, 5, 3), subfiletype=int(declared))
        writer.write(DEEP[..., 0])
    assert np.array_equal(values(tmp_path), DEEP[..., :1])
    assert ("smaller pages" in caplog.text) != declared


def test_a_stack_written_page_by_page_is_refused(tmp_path):
    for page in range(3):
        tifffile.imwrite(tmp_path / "a.tif", DEEP[..., page], append=True)
    with pytest.raises(InputError, match="is a stack of pages, in 3 series: save one slice a file"):
        view(tmp_path)


@pytest.mark.parametrize(
    ("across", "within", "pages"), [("C", "Z", 1), ("Z", "C", 1), ("Z", "C", 2), ("C", "Z", 2)]
)
def test_one_file_of_an_ome_set_gives_what_it_holds(tmp_path, across, within, pages):
    planes = "".join(
        f'<TiffData First{across}="{file}" First{within}="{page}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{file}.ome.tif">urn:uuid:{file}</UUID></TiffData>'
        for file in range(2)
        for page in range(pages)
    )
    for file in range(2):
        header = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{file}"><Image>'
            f'<Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="24" SizeY="16" Size{across}="2" '
            f'Size{within}="{pages}" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        own = DEEP[..., 2 * file : 2 * file + pages]
        path = tmp_path / f"{file}.ome.tif"
        tifffile.imwrite(path, own.transpose(2, 0, 1), description=header, metadata=None, ome=False)
    if pages > 1 and within == "Z":
        with pytest.raises(InputError, match="is a stack"):
            values(path)
    else:
        assert np.array_equal(values(path), own)


def test_dicom_is_told_how_to_convert(tmp_path):
    (tmp_path / "IM0001").write_bytes(bytes(128) + b"DICM")
    for given in (tmp_path, tmp_path / "IM0001"):
        with pytest.raises(InputError, match=r"DICOM.*pydicom\.dcmread"):
            view(given)
