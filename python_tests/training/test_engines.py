"""The quick linear layers, and what their rounding may and may not change."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import aet_ext
from aet_ext.features import engines, pretrained
from aet_ext.features.pretrained import PretrainedFeatures
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import demo_path, find_images
from python_tests.support import examples, finish, hub_file, python

pytestmark = pytest.mark.skipif(not engines.has_onednn(torch.device("cpu")), reason="needs an x86 processor")

# Every input and every weight is as large as it can be, and all have one sign.
SATURATING = """
import torch
from aet_ext.features.engines import Int8Linear
layer, tokens = torch.nn.Linear(384, 64).requires_grad_(False), torch.ones(70, 384)
for value in (1, -1):
    layer.weight.fill_(value)
    torch.testing.assert_close(Int8Linear(layer, tokens)(tokens), layer(tokens), rtol=0.02, atol=0)
"""


def layer_and_tokens(seed):
    """Two channels are far larger than the rest, and so are some tokens, as in a trained transformer."""
    torch.manual_seed(seed)
    tokens = torch.randn(6, 37, 96) * torch.randn(6, 37, 1).mul(2).exp()
    tokens[..., :2] *= 50
    layer = nn.Linear(96, 40).requires_grad_(False)
    layer.weight[:, :2] /= 50
    return layer, tokens


@pytest.mark.parametrize("seed", range(3))
def test_each_token_is_near_torch_s_own_answer(seed):
    layer, tokens = layer_and_tokens(seed)
    expected = layer(tokens)
    for quick, most in (engines.Float32Linear(layer), 1e-5), (engines.Int8Linear(layer, tokens[0]), 0.04):
        assert ((quick(tokens) - expected).norm(dim=2) < most * expected.norm(dim=2)).all()


def test_blank_tokens_give_the_bias_and_broken_ones_stay_broken():
    layer, tokens = layer_and_tokens(0)
    quick = engines.Int8Linear(layer, tokens)
    tokens[0], tokens[1, :, 5], tokens[2, :, 5] = 0, torch.nan, torch.inf
    found = quick(tokens)
    assert torch.equal(found[0], layer.bias.expand(37, -1))
    assert not found[1:3].isfinite().any() and found[3:].isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize("instructions", ["AVX2", "AVX512_CORE", "ALL"])
def test_no_sum_saturates(instructions, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", instructions)
    finish(python("-c", SATURATING))


@pytest.fixture(scope="module")
def clothes():
    listing = find_images(demo_path()).train.subset(torch.arange(300))
    return load_images(listing, ImageFormat(28, 28, 1)).read(torch.arange(300)), listing.labels


@pytest.fixture(scope="module")
def run(clothes, tmp_path_factory):
    hub_file("vit_small_patch14_dinov2.lvd142m")
    images, labels = (each[:60] for each in clothes)
    out, settings = tmp_path_factory.mktemp("run"), {"pretrained.size": [56, 56], "pretrained.int8": True}
    return aet_ext.train(images, out, labels=labels, upright=True, settings=settings, device="cpu")


@pytest.fixture(autouse=True)
def with_vnni(monkeypatch):
    """It only makes int8 quicker, so every processor can test that path."""
    monkeypatch.setattr(pretrained, "has_vnni", lambda: True)


@pytest.fixture
def encoded(monkeypatch):
    """How many images have gone through the network, by precision."""
    counts, through = {}, PretrainedFeatures.run

    def counting(source, pixels, precision):
        counts[precision] = counts.get(precision, 0) + len(pixels)
        return through(source, pixels, precision)

    monkeypatch.setattr(PretrainedFeatures, "run", counting)
    return counts


@pytest.mark.slow
def test_labels_are_those_of_float32_though_few_are_repeated(run, clothes, encoded):
    images, predictor = clothes[0][:257].roll(1, 3), run._open.predictor(torch.device("cpu"))
    read = examples(images, predictor.config.images.format()).images
    quick = torch.cat(list(predictor.answers(read))).numpy()
    assert encoded["int8"] == len(images) and 0 < encoded["float32"] < 0.6 * len(images)
    exact = run.predict(images, device="cpu").probabilities
    vectors = run.embed(images[:4], device="cpu").features
    assert encoded["int8"] == len(images)
    np.testing.assert_allclose(vectors, predictor.space(read.read(torch.arange(4))).detach(), atol=1e-3)
    assert np.array_equal(quick.argmax(1), exact.argmax(1))
    assert 1e-3 < np.abs(quick - exact).max() < 0.2
    np.testing.assert_allclose(exact, aet_ext.load(run).predict(images).detach().numpy(), atol=1e-3)

    pixels = read.read(torch.arange(len(images)))
    rounded, allowed = predictor.space.with_errors(pixels)
    errors = predictor.head(rounded) - predictor.head(predictor.space.compute(pixels, exact=True))
    first, second = predictor.head(rounded).topk(2).indices.T
    rows, weight = torch.arange(len(images)), predictor.head.weight
    noise = (errors[rows, first] - errors[rows, second]) / (weight[first] - weight[second]).norm(dim=1)
    assert 0.25 < (noise / allowed).abs().max() < 1


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_an_image_s_features_are_the_same_in_any_batch(run, clothes, threads, request):
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    source, images = run._open.pretrained().cpu(), clothes[0][:7]
    alone = torch.cat([source.run(image[None], "int8") for image in images[:3]])
    torch.set_num_threads(threads)
    torch.testing.assert_close(source.run(images, "int8")[:3], alone, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_the_cache_keeps_precisions_apart(run, clothes):
    source, images = run._open.pretrained().cpu(), clothes[0][:4].flip(2)
    rounded, plain = source.compute(images), source(images)
    torch.testing.assert_close(source.compute(images, exact=True), plain, rtol=0, atol=2e-3)
    assert torch.equal(source.compute(images), rounded)
    assert 1e-3 < (rounded - plain).norm() / plain.norm() < 0.1


@pytest.mark.slow
def test_an_older_run_and_other_processors_get_no_int8(run, tmp_path, monkeypatch):
    old = shutil.copytree(run, tmp_path / "old")
    record = json.loads((old / "run.json").read_bytes())
    del record["config"]["pretrained"]["int8"]
    (old / "run.json").write_text(json.dumps(record))
    source = run._open.pretrained().cpu()
    assert source.precision == "int8" != aet_ext.Run(old)._open.pretrained().precision
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT")
    assert source.precision == "float32" and source._engine(torch.device("cpu"), "float32") is source.backbone


@pytest.mark.slow
def test_without_vnni_only_views_are_rounded(run, clothes, encoded, monkeypatch):
    monkeypatch.setattr(pretrained, "has_vnni", lambda: False)
    monkeypatch.setattr(pretrained, "bfloat16_is_faster", lambda device: False)
    source, images = run._open.pretrained().cpu(), clothes[0][:3].roll(2, 2)
    source.compute(images)
    source.roughly(images[:2])
    source.compute(images, exact=True)
    assert encoded == {"float32": 3, "int8": 2}


@pytest.mark.slow
def test_a_head_on_few_images_gets_no_int8(clothes, tmp_path, encoded):
    hub_file("vit_small_patch14_dinov2.lvd142m")
    images, labels = (each[:20].roll(3, 0) for each in clothes)
    settings = {"pretrained.size": [28, 28]}
    aet_ext.train(images, tmp_path / "run", labels=labels, upright=True, settings=settings, device="cpu")
    assert encoded and "int8" not in encoded
