import errno
import signal

import pytest
import torch

from aet_ext._support.errors import InputError
from aet_ext.export.output import new_file
from python_tests.support import aet


@pytest.fixture(params=["embed", "predict", "export"])
def command(request, classifier_run, data, tmp_path):
    name, extra = {
        "embed": ("out.npz", [data]),
        "predict": ("out.csv", [data]),
        "export": ("out.pt", ["--format", "state-dict"]),
    }[request.param]
    return [request.param, classifier_run, *extra, "--out", tmp_path / name]


def test_a_file_is_replaced_only_when_asked(command):
    out = command[-1]
    out.write_bytes(b"mine")
    assert "--overwrite" in aet(*command, expect=2).err
    assert out.read_bytes() == b"mine"
    aet(*command, "--overwrite")
    assert out.stat().st_size > 100 and list(out.parent.iterdir()) == [out]


def test_a_place_that_cannot_be_written_is_named(command):
    out = command[-1]
    out.mkdir()
    assert "is a folder" in aet(*command, "--overwrite", expect=2).err
    (out / "file").touch()
    assert "cannot be written" in aet(*command[:-1], out / "file" / out.name, expect=2).err


def test_a_name_of_another_format_is_refused(command):
    assert "out.onnx" in aet(*command[:-1], command[-1].with_name("out.onnx"), expect=2).err


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("accident", "code", "said"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130, "interrupted"),
        (lambda: signal.raise_signal(signal.SIGTERM), 143, "features.npz was not written"),
        (full_disk, 1, "features.npz"),
    ],
)
def test_an_accident_halfway_leaves_the_old_file_alone(
    classifier_run, data, tmp_path, monkeypatch, accident, code, said
):
    def features(_, images, function):
        yield torch.zeros(1, 4)
        accident()

    monkeypatch.setattr("aet_ext.features.base.Features.batches", features)
    out = tmp_path / "features.npz"
    out.write_bytes(b"old")
    assert said in aet("embed", classifier_run, data, "--out", out, "--overwrite", expect=code).err
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == b"old"


def test_a_sigterm_inside_a_decoder_is_no_bad_image_to_skip(classifier_run, data, tmp_path, monkeypatch):
    monkeypatch.setenv("AET_WORKERS", "0")
    monkeypatch.setenv("AET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("aet_ext.images.decode.open_image", lambda _: signal.raise_signal(signal.SIGTERM))
    aet("embed", classifier_run, data, "--out", tmp_path / "f.npz", "--skip-bad", expect=143)
    assert not list(tmp_path.glob("f.npz*"))


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="exists already"), new_file(tmp_path / "out", overwrite=False):
        (tmp_path / "out").write_text("theirs")
    assert (tmp_path / "out").read_text() == "theirs"
