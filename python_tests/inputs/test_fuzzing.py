"""Damaged input to each parser of our own: it is read, or refused with an `InputError`.

$AET_FUZZ sets how many damaged copies are tried of each sample.
"""

import io
import os
import pickle
import random
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile

from aet_ext._support.errors import InputError
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.tables.parse import Columns
from python_tests.inputs.samples import load_as_found, noise, pixels_of, write_images

ROUNDS = int(os.environ.get("AET_FUZZ", "60"))
PIECES = [
    *(bytes([byte]) for byte in b',;\t|"\n\r \0\xff\x80/\\.~%?01'),
    b"\xff\xfe",
    b"label",
    b"://",
    b"9" * 30,
]
DEEP = noise(6, 7, 3).astype(np.uint16) * 16


def damaged(content, seed):
    generator, content = random.Random(seed), bytearray(content)
    for _ in range(generator.randint(1, 4)):
        at = generator.randrange(min(len(content), generator.choice([300, 10**6])) + 1)
        piece = generator.choice([generator.choice(PIECES), generator.randbytes(1), b""])
        content[at : at + generator.choice([0, len(piece), len(piece), 3])] = piece
    return bytes(content)


def fuzz(path, content, read):
    path.write_bytes(content)
    read()
    refused = 0
    for seed in range(ROUNDS):
        path.write_bytes(damaged(content, seed))
        try:
            read()
        except InputError:
            refused += 1
    assert refused


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (b"path,label\nx/a.png,cat\ns3://b/c.png?x=1,dog\n", Columns()),
        (b"a.png 0\nc.png 1\n", Columns()),
        (b"image;cat;dog\na;1;0\nc;0;1\n", Columns()),
        (b"1,a,cat\n2,c,dog\n", Columns("2", "3")),
        (b"f\tk\tg\ts\na\tcat\tp\ttrain\nc\tdog\tq\ttest\n", Columns("f", "k", "g", "s")),
    ],
)
def test_label_tables(tmp_path, content, columns):
    write_images(tmp_path / "data", "x/a.png", "c.png")
    fuzz(
        tmp_path / "t.csv",
        content,
        lambda: find_images(tmp_path / "data", tmp_path / "t.csv", columns=columns),
    )


FILES = {
    "a.tif": written(lambda file: tifffile.imwrite(file, DEEP, extratags=[(42113, "s", 0, "0", True)])),
    "a.ome.tif": written(lambda file: tifffile.imwrite(file, DEEP.T[:2], ome=True, metadata={"axes": "CYX"})),
    "a.png": imagecodecs.png_encode(DEEP),
    "a.jp2": imagecodecs.jpeg2k_encode(DEEP, level=0),
    "a.ppm": b"P6 7 6 4095\n" + DEEP.astype(">u2").tobytes(),
    "a.npy": written(lambda file: np.save(file, DEEP[None].astype("f4"))),
    "a.npz": written(lambda file: np.savez(file, x=DEEP[None], y=[1])),
    "train-images-idx3-ubyte": struct.pack(">4I", 2051, 2, 3, 3) + bytes(18),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_image_files(tmp_path, monkeypatch, name):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def read():
        assert np.isfinite(pixels_of(load_as_found(find_images(tmp_path).train))).all()

    fuzz(tmp_path / name, FILES[name], read)


def test_cifar_s_pickles(tmp_path):
    content = pickle.dumps({"data": noise(1, 3072), "fine_labels": [0]}, 2)
    (tmp_path / "meta").write_bytes(pickle.dumps({"fine_label_names": ["a"]}))
    (tmp_path / "test").write_bytes(content)
    fuzz(tmp_path / "train", content, lambda: find_images(tmp_path))


def test_the_lists_of_places(tmp_path):
    (tmp_path / "data/vision/torralba/deeplearning/images256").mkdir(parents=True)
    (lists := tmp_path / "trainvalsplit_places205").mkdir()
    (lists / "val_places205.csv").write_bytes(b"a/abbey/1.jpg 0\n")
    fuzz(
        lists / "train_places205.csv",
        b"a/abbey/2.jpg 0\nb/bar/3.jpg 1\n",
        lambda: find_images(tmp_path).layout,
    )
