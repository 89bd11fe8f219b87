"""Whatever happens to the cache of features, the answers stay."""

import numpy as np
import pytest
import torch

import aet_ext
from aet_ext.features.cache import FeatureCache

FEATURES = {bytes([number]) * 16: torch.full((3,), float(number)) for number in range(1, 5)}
OWN = """
from torch import nn


class Net(nn.Conv2d):
    def __init__(self, pretrained):
        super().__init__(3, 8, 3)

    def forward(self, images):
        return super().forward(images).{}()
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("AET_CACHE", str(tmp_path))
    FeatureCache("key").write(FEATURES)
    return FeatureCache("key").path


@pytest.mark.parametrize(
    ("old", "new"), [(b"CREATE TABLE", b"CRE\xffTE TABLE"), (b"(key ", b"(kez "), (b"vector,", b"vector ")]
)
def test_a_damaged_schema_starts_afresh(path, old, new, caplog):
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    cache = FeatureCache("key")
    assert cache.read(list(FEATURES)) == {} and "was damaged, and starts afresh" in caplog.text
    cache.write(FEATURES)
    torch.testing.assert_close(cache.read(list(FEATURES)), FEATURES)


def test_no_changed_byte_gives_a_wrong_vector(path):
    whole, counts = path.read_bytes(), set()
    for place in np.flatnonzero(np.frombuffer(whole, np.uint8)):
        for bits in (0x01, 0x80):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bits]) + whole[place + 1 :])
            found = FeatureCache("key").read(list(FEATURES))
            assert all(torch.equal(vector, FEATURES[key]) for key, vector in found.items())
            counts.add(len(found))
    assert {0, len(FEATURES)} <= counts


def test_a_cache_that_cannot_be_opened_is_left_alone(path, caplog):
    path.unlink()
    path.mkdir()
    assert FeatureCache("key").read(list(FEATURES)) == {}
    assert "going on without the feature cache" in caplog.text and path.is_dir()


def test_changed_code_with_the_same_weights_is_not_answered_from_the_cache(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(6, 16, 16, 3), dtype=np.uint8)
    for function in ("relu", "sigmoid"):
        (tmp_path / "nets.py").write_text(OWN.format(function))
        monkeypatch.setenv("AET_TRUST_CODE", name := f"python:{tmp_path / 'nets.py'}:Net")
        run = aet_ext.train(images, tmp_path / function, backbone=name, pretrained=True, frozen=True)
        source, pixels = run._open.pretrained(), torch.from_numpy(images).permute(0, 3, 1, 2)
        torch.testing.assert_close(source.compute(pixels, exact=True), source(pixels))
