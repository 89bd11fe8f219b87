import os
import pickle
import struct
import tarfile

import numpy as np
import pytest

from aet_ext._support.errors import InputError
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import labels_of, load_as_found, noise, pixels_of

NAMES = ["zebra", "ant", "moth"]
IMAGES = noise(12, 3, 32, 32)
LABELS = [2, 0, 1] * 4
BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]


def python2_pickle(content):
    """The opcodes that Python 2 and its NumPy wrote, which Python 3 cannot."""

    def dump(value):
        if isinstance(value, str | bytes):
            text = value.encode() if isinstance(value, str) else value
            return b"T" + struct.pack("<i", len(text)) + text
        if isinstance(value, int):
            return b"J" + struct.pack("<i", value)
        if isinstance(value, list):
            return b"](" + b"".join(map(dump, value)) + b"e"
        empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN" + dump(-1) * 2 + b"K\x00tb"
        shape = b"".join(map(dump, value.shape)) + b"\x86"
        return empty + b"(K\x01" + shape + dtype + b"\x89" + dump(value.tobytes()) + b"tb"

    return b"\x80\x02}(" + b"".join(dump(key) + dump(value) for key, value in content.items()) + b"u."


def write_cifar(folder, classes=10, dump=python2_pickle):
    """`dump=None` writes the binary version. The last two images are the test split."""
    folder.mkdir()
    prefix = "fine_" if classes == 100 else ""
    parts = {name: slice(2 * index, 2 * index + 2) for index, name in enumerate(BATCHES)}
    for name, part in ({"train": slice(10), "test": slice(10, 12)} if prefix else parts).items():
        rows, labels = IMAGES[part].reshape(-1, 3072), LABELS[part]
        if dump:
            (folder / name).write_bytes(dump({"data": rows, f"{prefix}labels": labels}))
        else:
            columns = [*[[1] * len(labels)] * bool(prefix), labels, rows]
            (folder / f"{name}.bin").write_bytes(np.column_stack(columns).astype(np.uint8).tobytes())
    if dump:
        (folder / ("meta" if prefix else "batches.meta")).write_bytes(dump({f"{prefix}label_names": NAMES}))
    else:
        (folder / ("fine_label_names.txt" if prefix else "batches.meta.txt")).write_text(
            "\n".join(NAMES) + "\n\n"
        )


def check(path, classes=10):
    catalog = find_images(path)
    assert catalog.layout == f"CIFAR-{classes}: 3 classes, 10 train + 2 test images"
    for listing, part in ((catalog.train, slice(10)), (catalog.test, slice(10, 12))):
        assert (pixels_of(load_as_found(listing)) == IMAGES[part]).all()
        assert list(labels_of(listing).values()) == [NAMES[label] for label in LABELS[part]]


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("dump", [python2_pickle, None], ids=["python", "binary"])
def test_as_distributed(tmp_path, classes, dump):
    folder = tmp_path / f"cifar-{classes}-batches"
    write_cifar(folder, classes, dump)
    packed = tmp_path / f"cifar-{classes}-{'python' if dump else 'binary'}.tar.gz"
    with tarfile.open(packed, "w:gz") as archive:
        archive.add(folder, folder.name)
    for path in (folder, packed, tmp_path):
        check(path, classes)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_as_saved_again_by_python_3(tmp_path, protocol):
    write_cifar(tmp_path / "copy", dump=lambda content: pickle.dumps(content, protocol))
    check(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_torchvision_reads_our_made_up_files_the_same_way(tmp_path, monkeypatch):
    from torchvision.datasets import cifar

    write_cifar(tmp_path / "cifar-10-batches-py")
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    theirs = cifar.CIFAR10(tmp_path)
    assert (theirs.data.transpose(0, 3, 1, 2) == IMAGES[:10]).all()
    assert (theirs.targets, theirs.classes) == (LABELS[:10], NAMES)


def test_pickled_code_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar(tmp_path / "cifar")
    (tmp_path / "cifar/data_batch_2").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(InputError, match=r"data_batch_2: it asks to run .*mkdir"):
        find_images(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_missing_or_cut_batch_is_named(tmp_path):
    write_cifar(tmp_path / "cifar")
    os.truncate(tmp_path / "cifar/data_batch_4", 1000)
    with pytest.raises(InputError, match="data_batch_4"):
        find_images(tmp_path)
    (tmp_path / "cifar/data_batch_3").unlink()
    with pytest.raises(InputError, match="lacks 'data_batch_3'"):
        find_images(tmp_path)


def test_two_data_sets_in_one_folder_are_not_chosen_between(tmp_path):
    write_cifar(tmp_path / "ten")
    write_cifar(tmp_path / "hundred", 100)
    with pytest.raises(InputError, match=r"several data sets .*hundred.*ten"):
        find_images(tmp_path)
