"""A file of weights fills the whole network, or is refused."""

import re

import pytest
import safetensors.torch
import timm
import torch
import torchvision

from aet_ext import InputError
from aet_ext.models.backbones import external_names

SMALL = ["timm:test_resnet", "timm:test_vit", "timm:test_convnext", "torchvision:squeezenet1_1"]


def weights_of(name, **options):
    library, model = name.split(":")
    make = timm.create_model if library == "timm" else torchvision.models.get_model
    return make(model, **options).state_dict()


def loaded(name, weights, file, side=160):
    (safetensors.torch.save_file if file.suffix == ".safetensors" else torch.save)(weights, file)
    return external_names.create(name, 3, (side, side), True, file).network.state_dict()


def is_part(ours, theirs):
    return len(ours) > 0 and all(torch.equal(tensor, theirs[key]) for key, tensor in ours.items())


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize("name", SMALL)
def test_a_file_with_any_head_or_none_fills_every_weight(name, suffix, tmp_path):
    weights = weights_of(name, num_classes=7)
    headless = loaded(name, weights, tmp_path / f"with{suffix}")
    assert is_part(headless, weights)
    assert is_part(loaded(name, headless, tmp_path / f"without{suffix}"), weights)


@pytest.mark.parametrize("fault", ["missing", "left over", "of another shape"])
@pytest.mark.parametrize("name", SMALL)
def test_one_weight_that_does_not_fit_is_named(name, fault, tmp_path):
    weights = weights_of(name)
    key = next(key for key in weights if key.endswith(".bias"))
    if fault == "missing":
        del weights[key]
    else:
        key = "deeper.weight" if fault == "left over" else key
        weights[key] = torch.zeros(1)
    with pytest.raises(InputError, match=rf"{name} does not fit .*w\.pt: 1 {fault}, such as {key}$"):
        loaded(name, weights, tmp_path / "w.pt")


@pytest.mark.parametrize("name", ["timm:test_resnet", "torchvision:squeezenet1_1"])
def test_a_file_that_holds_no_weights_is_refused(name, tmp_path):
    for content in ({}, {"epoch": 3}, [1, 2]):
        with pytest.raises(InputError, match=r"w\.pt"):
            loaded(name, content, tmp_path / "w.pt")
    (tmp_path / "w.pt").write_text("<html>")
    with pytest.raises(InputError, match=rf"cannot read .*w\.pt as weights of {name}"):
        external_names.create(name, 3, (64, 64), True, tmp_path / "w.pt")


def test_a_download_that_leaves_a_layer_random_is_refused(monkeypatch):
    weights = weights_of("timm:test_resnet")
    del weights["bn1.weight"]
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: weights)
    with pytest.raises(InputError, match=r"published weights: 1 missing, such as bn1\.weight"):
        external_names.create("timm:test_resnet", 3, (64, 64), True)


def test_densenet_s_published_names_are_read(tmp_path):
    weights = weights_of(name := "torchvision:densenet121")
    published = {
        re.sub(r"(denselayer\d+\.[a-z]+)([12])", r"\1.\2", key): value
        for key, value in weights.items()
        if "num_batches" not in key
    }
    assert "features.denseblock1.denselayer1.norm.1.weight" in published
    assert is_part(loaded(name, published, tmp_path / "w.pth", 32), weights)


def test_a_network_first_published_for_jax_takes_an_ordinary_file(tmp_path):
    weights = weights_of(name := "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k")
    assert is_part(loaded(name, weights, tmp_path / "model.safetensors", 224), weights)
