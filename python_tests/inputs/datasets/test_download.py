from urllib.error import URLError

import pytest
from torchvision.datasets import utils

from aet_ext._support.errors import InputError
from aet_ext.inputs.datasets.download import download


@pytest.mark.parametrize(
    ("name", "files"),
    [("cifar10", ["cifar-10-python.tar.gz"]), ("svhn", ["train_32x32.mat", "test_32x32.mat"])],
)
def test_the_files_that_we_read_are_fetched_with_checksums(tmp_path, monkeypatch, name, files):
    asked = []
    monkeypatch.setattr(
        utils, "download_url", lambda _, root, file, md5: asked.append((root / file, len(md5)))
    )
    download(name, tmp_path)
    assert asked == [(tmp_path / file, 32) for file in files]


def test_a_failure_says_what_to_fetch_and_where_to_put_it(tmp_path, monkeypatch):
    def offline(*_):
        raise URLError("no route")

    monkeypatch.setattr(utils, "download_url", offline)
    with pytest.raises(InputError, match=r"cifar-10-python\.tar\.gz.*no route.*Fetch it yourself"):
        download("cifar10", tmp_path)
