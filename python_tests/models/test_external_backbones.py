import copy
import io

import pytest
import torch
import torchvision
from torch import nn

from aet_ext import AVT
from aet_ext._support.errors import InputError
from aet_ext.export.state_dict import to_state_dict
from aet_ext.models.backbones import external_names
from aet_ext.models.backbones.external import External


def input_of(layer, model, images):
    seen = []
    layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    model(images)
    return seen[0]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("resnet18", "fc"),
        ("densenet121", "classifier"),
        ("mnasnet0_5", "classifier"),
        ("mobilenet_v3_small", "classifier"),
        ("regnet_y_400mf", "fc"),
        ("shufflenet_v2_x0_5", "fc"),
        ("squeezenet1_1", "classifier"),
    ],
)
@torch.no_grad()
def test_a_torchvision_network_gives_what_its_own_head_would_get(name, head):
    backbone, source = (
        external_names.create(f"torchvision:{name}", 3, (64, 96)),
        torchvision.models.get_model(name),
    )
    setattr(source, head, nn.Identity())
    source.load_state_dict(torch.load(io.BytesIO(to_state_dict(backbone, as_safetensors=False))))
    # In training mode, where batch norm keeps random weights' outputs from vanishing.
    images = torch.randn(2, 3, 64, 96)
    expected, features = input_of(getattr(source, head), source, images), backbone(images)
    assert features.shape[1] == backbone.out_channels
    torch.testing.assert_close(features if expected.ndim == 4 else features.mean((2, 3)), expected)


@pytest.fixture
def small_vit(monkeypatch):
    def small(_name, image_size):
        return torchvision.models.VisionTransformer(image_size, 16, 2, 2, 8, 16)

    monkeypatch.setattr(torchvision.models, "get_model", small)
    return lambda side: small("", side)


def test_a_pretrained_vit_has_its_positions_resampled(small_vit, monkeypatch):
    published = small_vit(80).state_dict()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: dict(published))
    network = external_names.create("torchvision:vit_b_16", 3, (48, 48), pretrained=True).network
    assert torch.equal(network.conv_proj.weight, published["conv_proj.weight"])
    # From 5x5 to 3x3, every other position is kept.
    grid = published["encoder.pos_embedding"][0, 1:].view(5, 5, 8)
    torch.testing.assert_close(network.encoder.pos_embedding[0, 1:].view(3, 3, 8), grid[::2, ::2])


@torch.no_grad()
def test_a_torchvision_vit_gives_its_patches_in_their_places(small_vit):
    backbone, source = external_names.create("torchvision:vit_b_16", 3, (48, 48)), small_vit(48)
    source.heads = nn.Identity()
    source.load_state_dict(backbone.network.state_dict())
    images, tokens = torch.randn(2, 3, 48, 48), []
    source.encoder.register_forward_hook(lambda *call: tokens.append(call[2]))
    source(images)
    features = backbone(images)
    assert features.shape == (2, 8, 3, 3)
    # After the class token, the third patch of the second row.
    torch.testing.assert_close(features[:, :, 1, 2], tokens[0][:, 1 + 3 + 2])


@pytest.mark.parametrize(
    ("name", "channels", "options"),
    [
        ("test_resnet", 4, {}),
        ("test_convnext", 3, {}),
        ("test_mambaout", 3, {}),  # Channels last.
        ("test_vit", 1, {"img_size": (64, 96)}),
        ("test_vit2", 3, {"img_size": (64, 96)}),  # A register token, and no class token.
    ],
)
def test_a_timm_network_gives_its_last_map_and_trains_all_that_is_not_frozen(name, channels, options):
    timm = pytest.importorskip("timm")
    backbone = external_names.create(f"timm:{name}", channels, (64, 96))
    source = timm.create_model(name, num_classes=0, in_chans=channels, **options).eval()
    source.load_state_dict(backbone.network.state_dict())
    images = torch.rand(2, channels, 64, 96)
    (expected,) = source.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)
    torch.testing.assert_close(backbone.eval()(images), expected)

    model = copy.deepcopy(AVT(backbone)).train()
    model(images).loss.backward()
    assert all((each.grad is not None) == each.requires_grad for each in model.parameters())
    assert next(model.encoder.backbone.parameters()).requires_grad


def test_a_vector_counts_as_a_map_and_probing_leaves_the_statistics_alone():
    network = nn.Sequential(nn.Flatten(), nn.Linear(48, 5), nn.BatchNorm1d(5))
    backbone = External(network, 3, (4, 4))
    assert network.training and not network[2].num_batches_tracked and network[1].weight.grad is None
    assert backbone(torch.rand(2, 3, 4, 4)).shape == (2, 5, 1, 1)
    with pytest.raises(ValueError, match=r"N x C x h x w.*\(2, 3, 16\)"):
        External(nn.Flatten(2), 3, (4, 4))
    with pytest.raises(ValueError, match=r"cannot take images of \(3, 5, 5\)"):
        External(network, 3, (5, 5))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("torchvison:resnet18", "did you mean 'torchvision'"),
        ("torchvision:resnet_18", "did you mean 'resnet18'"),
        ("torchvision:resnet18.V9", "IMAGENET1K_V1"),
        ("torchvision:fcn_resnet50", "unknown torchvision model"),
        ("timm:resnet_18", "did you mean 'resnet18'"),
        ("timm:resnet18.mine", "resnet18.a1_in1k"),
        ("timm:local-dir:resnet18", "unknown timm model"),
        ("python:nets.py", "expected python:FILE.py:NAME"),
    ],
)
def test_a_wrong_name_is_explained(name, said):
    if name.startswith("timm"):
        pytest.importorskip("timm")
    with pytest.raises(InputError, match=said):
        external_names.create(name, 3, (64, 64))


@pytest.mark.parametrize(
    ("name", "channels", "size", "said"),
    [
        ("resnet18", 4, (64, 64), "3 channels"),
        ("vit_b_16", 3, (64, 96), "squares"),
        ("vit_b_16", 3, (40, 40), "16"),
    ],
)
def test_images_that_torchvision_cannot_take_are_refused(name, channels, size, said):
    with pytest.raises(ValueError, match=said):
        external_names.create(f"torchvision:{name}", channels, size)
